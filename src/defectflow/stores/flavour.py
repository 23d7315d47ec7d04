"""Making a model folder one that `mlflow.pyfunc` loads."""

import platform
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.models import Model

from defectflow.stores.tracking import MODEL_FOLDER, Run


def log_model(run: Run, folder: Path, package: str) -> None:
    """Make `folder` a model that `mlflow.pyfunc` loads through the runtime `package` inside it, and log it."""
    model = Model(run_id=run.id, artifact_path=MODEL_FOLDER)
    pyfunc.add_to_model(model, f"{package}.pyfunc", data=".", code=".", python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["mlflow", "-r requirements.txt"],
    }
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))
    run.log_folder(folder, MODEL_FOLDER)
