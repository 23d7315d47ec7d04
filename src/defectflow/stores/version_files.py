"""A registered version's own copy of its files, which outlives its run.

The copy is a logged model, since `mlflow gc` spares one that a version points to, even in a deleted experiment.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from defectflow.project import Project
from defectflow.stores.experiments import active_experiment
from defectflow.stores.tracking import MODEL_FOLDER

TRAINING_FOLDER = "training"
WEIGHTS_FILE = "weights.safetensors"
PLAN_FILE = "plan.json"
ANCESTRY_FILE = "ancestry.json"
_KEPT = (MODEL_FOLDER, TRAINING_FOLDER, ANCESTRY_FILE, "dataset.json", "splits.json", "exposure.npz")
"""What pulling, further training, the gate and rebuilding a project read. Only runs of 0.1.0 have the last."""


@dataclass(frozen=True)
class TrainingFiles:
    """The files from which a version's network can be built again in torch."""

    weights: Path
    plan: Path


@dataclass(frozen=True)
class VersionFiles:
    """The folder in MLflow's artifact store that holds a model's folder, and the records beside it."""

    store: ArtifactRepository

    @classmethod
    def at(cls, client: MlflowClient, uri: str) -> Self:
        """Open the files at `uri`, which is their folder, or the model's folder in it, as a version's source is."""
        return cls(get_artifact_repository(uri.removesuffix(f"/{MODEL_FOLDER}"), tracking_uri=client.tracking_uri))

    def names(self) -> list[str]:
        return [entry.path for entry in self.store.list_artifacts()]

    def has_weights(self) -> bool:
        """Tell whether a detector's trained weights are among them."""
        return any(entry.path.endswith(f"/{WEIGHTS_FILE}") for entry in self.store.list_artifacts(TRAINING_FOLDER))

    def download(self, name: str, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        return Path(self.store.download_artifacts(name, str(folder)))  # type: ignore[no-untyped-call]

    def copy(self, client: MlflowClient, project: Project, run_id: str) -> LoggedModel:
        """Copy what a version needs into a new logged model."""
        with tempfile.TemporaryDirectory(dir=project.state) as scratch:
            for name in set(self.names()).intersection(_KEPT):
                self.download(name, Path(scratch))
            copy = client.create_logged_model(active_experiment(project), "registered", source_run_id=run_id)
            client.log_model_artifacts(copy.model_id, scratch)
        return client.finalize_logged_model(copy.model_id, "READY")


def source_of(copy: LoggedModel) -> str:
    """Return the address of the model's folder in a copy, which a version takes as its source."""
    return f"{copy.artifact_location}/{MODEL_FOLDER}"
