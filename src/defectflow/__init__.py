"""Defectflow: from labelled part photos to a gated, registered defect detector."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from defectflow.runtime import Inspector

__version__ = "0.1.0"
__all__ = ["Inspector", "__version__"]

# Libraries read these as they are imported, so they are set before any module of ours can import one.
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
_OPENCV = {  # as in runtime.limits
    "OPENCV_FOR_THREADS_NUM": "1",
    "OPENCV_IO_MAX_IMAGE_PIXELS": str(2**28),
    "OPENCV_LOG_LEVEL": "OFF",
}
for _name, _value in (NO_TELEMETRY | _OPENCV).items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    """Import `Inspector` on first use, so that commands which read no image start quickly."""
    if name == "Inspector":
        from defectflow.runtime import Inspector

        return Inspector
    raise AttributeError(name)
