"""Making a model folder one that `mlflow.pyfunc` loads."""

import platform
import shutil
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Object, ParamSchema, ParamSpec, Property, Schema

from defectflow.runtime import loader
from defectflow.runtime.pyfunc import OWN_MIN_SCORE
from defectflow.stores.tracking import MODEL_FOLDER, Run

_LOADER_MODULE = "defectflow_mlflow_loader"


def log_model(run: Run, folder: Path, package: str) -> None:
    """Make `folder` a model that `mlflow.pyfunc` loads through the runtime `package` inside it, and log it."""
    add_flavour(folder, package, run.id)
    run.log_folder(folder, MODEL_FOLDER)


def add_flavour(folder: Path, package: str, run_id: str | None = None) -> None:
    """Write MLflow's files into a model folder."""
    # MLflow imports its loader by name, once in a process. So that is a small module which imports each model's own
    # runtime, in a folder that puts nothing else on the path.
    code = f"{package}/mlflow_loader"
    (folder / code).mkdir(exist_ok=True)
    shutil.copyfile(loader.__file__, folder / code / f"{_LOADER_MODULE}.py")
    model = Model(run_id=run_id, artifact_path=MODEL_FOLDER, signature=_signature())
    pyfunc.add_to_model(model, _LOADER_MODULE, data=".", code=code, python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["mlflow", "-r requirements.txt"],
    }
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))


def _signature() -> ModelSignature:
    """It names no input: MLflow would force each into one table, and refuse lists or drop a table's images."""
    detection = Object(
        [
            Property("class", DataType.string),
            Property("score", DataType.double),
            Property("box", Array(DataType.double)),
            Property("counted", DataType.boolean),
            Property("rule", DataType.string, required=False),
            Property("size_mm", DataType.double, required=False),
        ]
    )
    outputs = [
        ColSpec(DataType.string, "verdict"),
        ColSpec(Array(detection), "detections"),
        ColSpec(Array(DataType.string), "missing", required=False),
        ColSpec(DataType.string, "error", required=False),
    ]
    params = [
        ParamSpec("min_score", DataType.double, OWN_MIN_SCORE),
        ParamSpec("channels", DataType.string, ""),
    ]
    return ModelSignature(outputs=Schema(list(outputs)), params=ParamSchema(params))
