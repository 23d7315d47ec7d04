"""Getting a trial's inputs to a worker that shares no disk with the project."""

import os
from dataclasses import replace
from pathlib import Path

from defectflow.errors import ServiceError
from defectflow.files import remove, staged
from defectflow.project import Project, code_version
from defectflow.steps.job import Job
from defectflow.steps.trials import TrialSpec
from defectflow.stores import dvc_setup, versioning
from defectflow.stores.tracking import Run

_INPUTS = "inputs"


def upload_inputs(job: Job, parent: Run) -> None:
    """Log what a worker needs besides the images, which it gets from the DVC remote."""
    parent.log_files(job.folder / "dataset.json", folder=_INPUTS)
    weights = Path(job.project.params.train.weights)
    if weights.is_absolute():
        parent.log_files(weights, folder=_INPUTS)


def download_inputs(spec: TrialSpec, home: Path, tracking_uri: str) -> TrialSpec:
    """Fetch a trial's inputs into the worker's `home`, and return the spec with their paths there.

    Each dataset version is fetched once.
    """
    if spec.code != code_version():
        raise ServiceError(f"A Dask worker has Defectflow {code_version()}, and this machine {spec.code}.")
    os.environ.setdefault("MLFLOW_TRACKING_URI", tracking_uri)
    sender = spec.job.project
    folder = home / "jobs" / spec.parent_id
    values = {**sender.values, "data.remote": dvc_setup.remote_url(sender)}
    weights = Path(sender.params.train.weights)
    if weights.is_absolute():
        values["train.weights"] = str(folder / weights.name)
    project = Project.of(home, values)
    if not folder.exists():
        remove(folder.parent)
        with staged(folder) as draft:
            Run(project, spec.parent_id).download(_INPUTS, home).rename(draft)
    return replace(
        spec, job=Job(project, spec.job.dataset_hash, versioning.freeze(project, spec.job.dataset_hash), folder)
    )
