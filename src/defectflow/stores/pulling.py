"""Pulling a model version into a folder, from the registry or from S3."""

from pathlib import Path
from typing import Protocol

from defectflow.errors import InputError, ServiceError
from defectflow.files import staged
from defectflow.runtime import Inspector, ModelError
from defectflow.runtime.card import CARD_FILE


class Source(Protocol):
    name: str

    def champion(self) -> int | None: ...

    def fetch(self, version: int, folder: Path) -> None:
        """Make `folder`, which does not exist yet, that version."""


def pull(source: Source, folder: Path, version: int | None = None) -> int:
    """Make `folder` a version, by default the champion. An older model there goes only once the new one loads."""
    if version is None and (version := source.champion()) is None:
        raise InputError(f"{source.name} has no champion yet. 'defectflow models' lists the registry's versions.")
    folder = folder.resolve()
    if folder.exists() and not (folder / CARD_FILE).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than a model. Pull into a new folder.")
    with staged(folder) as draft:
        try:
            source.fetch(version, draft)
            Inspector.load(draft, threads=1)
        except ModelError as error:
            raise ServiceError(f"Version {version} of {source.name} is damaged where it is stored: {error}") from error
        ours = {"__pycache__", *(entry.name for entry in draft.iterdir())}
        if folder.exists() and (foreign := sorted(e.name for e in folder.iterdir() if e.name not in ours)):
            raise InputError(f"{folder} also holds {foreign[0]}, which is no part of a model. Move that out first.")
    return version
