"""The loader behind `mlflow.pyfunc.load_model`. It does not import MLflow."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Any

from .inspector import Inspector


class _Model:
    def __init__(self, folder: str) -> None:
        self._inspector = Inspector.load(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Takes a list of images, or a table with an `image` column. Returns a record for each."""
        if hasattr(model_input, "keys"):
            model_input = model_input["image" if "image" in model_input else next(iter(model_input))]
        images = [model_input] if isinstance(model_input, str | bytes | Path) else model_input
        return [self._inspector.inspect(_source(image), **(params or {})).record() for image in images]


def _source(image: Any) -> Any:
    """Text is base64, never a path: a served model must not open the files that a request names."""
    if isinstance(image, str):
        with suppress(ValueError):
            return base64.b64decode("".join(image.split()), validate=True)
        raise ValueError("Text must be a base64-encoded image. Give a file as bytes or as a pathlib.Path.")
    return image


def _load_pyfunc(folder: str) -> _Model:
    return _Model(folder)
