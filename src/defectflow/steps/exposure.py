"""Keeping the record of what a model has seen, and reading it back for a later test.

The record is the version's dataset.json and its ancestry, with a thumbnail of each image in a store that all versions
share.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.splits.exposure import SeenImage, load_thumbnails, seen_examples, seen_images, unseen_examples
from defectflow.data.splits.likeness import Thumbnail
from defectflow.errors import ServiceError
from defectflow.project import Project
from defectflow.steps.ancestry import Ancestry
from defectflow.steps.job import Job, progress
from defectflow.stores.registry import Registry
from defectflow.stores.thumbnails import ThumbnailStore
from defectflow.stores.version_files import ANCESTRY_FILE

_OWN_THUMBNAILS = "exposure.npz"  # a version that 0.1.0 registered has all of its thumbnails with it


class Unseen(NamedTuple):
    """The images of a split that a model has not seen."""

    examples: list[Example]
    lost: int
    """How many deleted images it has seen that have no thumbnail, so that their copies cannot be told."""


def log_exposure(job: Job) -> None:
    """Log the ancestry of the job's model, and store the thumbnails of the images that it is the first to see."""
    if Ancestry.of_job(job).inputs:
        job.run().log_files(job.folder / ANCESTRY_FILE)
    ThumbnailStore(job.project).add(seen_examples(job.dataset))


def learned_digests(job: Job) -> set[str]:
    """Return the digests of all images that the job's model or its ancestors have seen."""
    return {image.digest for image in (*seen_images(job.dataset), *Ancestry.of_job(job).seen)}


def seen_by(registry: Registry, version: int) -> list[SeenImage]:
    """Return all that a registered version and its ancestors have seen."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        try:
            own = seen_images(Dataset.load(registry.download(version, "dataset.json", scratch), scratch))
        except (OSError, ValueError, KeyError) as error:
            raise ServiceError(f"The record of what version {version} learned from cannot be read: {error}") from error
    return own + Ancestry.of_version(registry, version).seen


def unseen_by(job: Job, dataset: Dataset, version: int) -> list[Example]:
    """Return the test images that neither a registered version nor its ancestors learned from, nor from a copy."""
    examples, lost = unseen_in(job, dataset, "test", seen_by(Registry(job.project), version), version)
    if lost:
        # A copy that stays in the test flatters the earlier version, so it can only make a promotion harder.
        progress.warning(
            f"The thumbnails of {lost} deleted images that version {version} learned from are gone from MLflow, "
            "so edited copies of them may be in the test."
        )
    return examples


def unseen_by_candidate(job: Job) -> list[Example]:
    """Return the test images that none of the candidate's ancestors learned from, nor from a copy."""
    return unseen_in(job, job.dataset, "test", Ancestry.of_job(job).seen).examples


def unseen_in(job: Job, dataset: Dataset, split: str, seen: Sequence[SeenImage], version: int | None = None) -> Unseen:
    """Leave `seen` out of a split, with copies and other images of the same parts. `version` is who saw them."""
    gone = {image.digest for image in seen} - {example.digest for example in dataset.examples}
    thumbnails = stored_thumbnails(job.project, gone, version) if gone else {}
    examples = unseen_examples(dataset, split, seen, thumbnails.values(), job.project.params.data.group_by)
    return Unseen(examples, len(gone) - len(thumbnails))


def stored_thumbnails(project: Project, digests: set[str], version: int | None) -> dict[str, Thumbnail]:
    """Return the thumbnails of images that a version has seen, by digest, as far as MLflow still has them."""
    registry = Registry(project)
    if version is None or _OWN_THUMBNAILS not in registry.files(version):
        return ThumbnailStore(project).find(digests)
    with tempfile.TemporaryDirectory(dir=project.state) as scratch:
        return load_thumbnails(registry.download(version, _OWN_THUMBNAILS, Path(scratch)), digests)
