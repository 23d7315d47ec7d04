"""The record of where a model's training started, and of what the models before it saw.

Each version holds the whole of it, so it needs none of its ancestors to exist still.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from defectflow.data.splits.exposure import SeenImage
from defectflow.errors import ServiceError
from defectflow.files import write_atomically
from defectflow.steps.job import Job
from defectflow.stores.registry import Registry
from defectflow.stores.version_files import ANCESTRY_FILE


@dataclass(frozen=True)
class Ancestry:
    """The versions that a training went on from or learned from. One that used none has an empty record."""

    inputs: str = ""
    """The digest of the data, settings and code that it was trained with."""
    start: str = ""
    """In words."""
    parent: int | None = None
    """The version that it went on from, or None if it had to start afresh."""
    parent_weights: str = ""
    """Their digest."""
    rate_share: float = 1.0
    """Of `train.learning_rate`."""
    seen: list[SeenImage] = field(default_factory=list)
    """What its parent, its teacher and their ancestors saw, but for the images with the same use in its own dataset."""
    teacher: int | None = None
    """The version that it learned from."""
    teacher_weights: str = ""
    """Their digest."""

    @classmethod
    def of_job(cls, job: Job) -> Self:
        """Return the candidate's, which is known once its training has begun."""
        return cls._load(job.folder / ANCESTRY_FILE) if (job.folder / ANCESTRY_FILE).exists() else cls()

    @classmethod
    def of_version(cls, registry: Registry, version: int) -> Self:
        """Return a registered version's."""
        registered = registry.version(version)
        was_taught = registered.has_weights and (registered.settings or {}).get("train.teacher")
        if not (registered.parent or was_taught) and ANCESTRY_FILE not in registry.files(version):
            return cls()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return cls._load(registry.download(version, ANCESTRY_FILE, Path(scratch)))
            except ValueError as error:
                raise ServiceError(f"The {ANCESTRY_FILE} of version {version} is damaged: {error!s:.200}") from error

    def save(self, job: Job) -> None:
        """Make this the candidate's."""
        write_atomically(job.folder / ANCESTRY_FILE, TypeAdapter(Ancestry).dump_json(self).decode())

    @classmethod
    def _load(cls, path: Path) -> Self:
        return TypeAdapter(cls).validate_json(path.read_bytes())
