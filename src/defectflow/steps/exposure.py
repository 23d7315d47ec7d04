"""Keeping the record of what a model has seen, and reading it back for a later test.

The record is the version's dataset.json, with a thumbnail of each image in a store that all versions share.
"""

import tempfile
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.splits.exposure import load_thumbnails, seen_examples, unseen_test_examples
from defectflow.errors import ServiceError
from defectflow.steps.job import Job, progress
from defectflow.stores.registry import Registry
from defectflow.stores.thumbnails import ThumbnailStore

_OWN_THUMBNAILS = "exposure.npz"  # a version that 0.1.0 registered has all of its thumbnails with it


def log_exposure(job: Job) -> None:
    """Store the thumbnails of the images that the job's model is the first to learn from."""
    ThumbnailStore(job.project).add(seen_examples(job.dataset))


def unseen_by(job: Job, dataset: Dataset, version: int) -> list[Example]:
    """Return the test images that a registered version never learned from, nor from a copy."""
    registry = Registry(job.project)
    with tempfile.TemporaryDirectory(dir=job.folder) as name:
        scratch = Path(name)
        try:
            seen = seen_examples(Dataset.load(registry.download(version, "dataset.json", scratch), scratch))
        except (OSError, ValueError, KeyError) as error:
            raise ServiceError(f"The record of what version {version} learned from cannot be read: {error}") from error
        gone = {example.digest for example in seen} - {example.digest for example in dataset.examples}
        if not gone:
            thumbnails = {}
        elif _OWN_THUMBNAILS in registry.files(version):
            thumbnails = load_thumbnails(registry.download(version, _OWN_THUMBNAILS, scratch), gone)
        else:
            thumbnails = ThumbnailStore(job.project).find(gone)
    if lost := len(gone) - len(thumbnails):
        # A copy that stays in the test flatters the earlier version, so it can only make a promotion harder.
        progress.warning(
            f"The thumbnails of {lost} deleted images that version {version} learned from are gone from MLflow, "
            "so edited copies of them may be in the test."
        )
    return unseen_test_examples(dataset, seen, thumbnails.values(), job.project.params.data.group_by)
