"""Keeping the record of what a model has seen, and reading it back for a later test."""

import tempfile
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.exposure import EXPOSURE_FILE, unseen_test_parts
from defectflow.data.parts import Part
from defectflow.errors import ServiceError
from defectflow.steps.job import Job
from defectflow.stores.registry import Registry


def log_exposure(job: Job) -> None:
    """Store with the job's run what its model learned from."""
    job.run().log_files(job.folder / EXPOSURE_FILE)


def unseen_by(job: Job, dataset: Dataset, version: int) -> list[Part]:
    """Return the test images that a registered version never learned from, nor from a copy."""
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        try:
            exposure = Registry(job.project).download(version, EXPOSURE_FILE, Path(scratch))
        except Exception as error:
            raise ServiceError(f"The record of what version {version} learned from cannot be read: {error}") from error
        return unseen_test_parts(dataset, exposure)
