"""Pulling a model version into a folder, from the registry or from where it was published."""

import shutil
from pathlib import Path
from typing import Protocol

from defectflow.data.learned import LEARNED_FILE
from defectflow.errors import InputError, ServiceError
from defectflow.files import recover, staged
from defectflow.runtime import Inspector, ModelError
from defectflow.runtime.card import ANOMALY_FILE, CARD_FILE
from defectflow.runtime.images import is_clutter

_BYTECODE = "__pycache__"
_IN_SOME_MODELS = {ANOMALY_FILE, LEARNED_FILE}


class Source(Protocol):
    """A place that models can be pulled from: the registry, an S3 prefix or a file share."""

    name: str

    def champion(self) -> int | None: ...

    def checksum(self, version: int) -> str:
        """Return a text that differs whenever another model has this number."""

    def fetch(self, version: int, folder: Path) -> None:
        """Make `folder`, which does not exist yet, that version."""


def pull(source: Source, folder: Path, version: int | None = None) -> int:
    """Make `folder` a version, by default the champion. An older model there goes only once the new one loads."""
    folder = folder.resolve()
    recover(folder)
    if version is None:
        version = source.champion()
    if version is None:
        raise InputError(
            f"{source.name} has no champion yet. With --from, is the share connected, and is this the place that "
            "model.publish names? In the project, 'defectflow models' lists the versions."
        )
    if folder.is_file() or (_content(folder) and not (folder / CARD_FILE).is_file()):
        raise InputError(f"{folder} holds something other than a model. Pull into a new folder.")
    with staged(folder) as draft:
        try:
            source.fetch(version, draft)
            Inspector.load(draft, threads=1)
        except ModelError as error:
            raise ServiceError(f"Version {version} of {source.name} is damaged where it is stored: {error}") from error
        foreign = sorted(_content(folder) - _content(draft) - _IN_SOME_MODELS)
        if foreign:
            raise InputError(f"{folder} also holds {foreign[0]}, which is no part of a model. Move that out first.")
        _carry_hidden(folder, draft)
    return version


def _content(folder: Path) -> set[str]:
    """Return the names in a folder, without what an operating system or Python leaves there."""
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    return {name for name in names if not is_clutter(name) and name != _BYTECODE}


def _carry_hidden(folder: Path, draft: Path) -> None:
    """A hidden entry may be a person's, as `.env` is, so it goes along into the new folder."""
    for entry in folder.glob(".*"):
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, draft / entry.name, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(entry, draft / entry.name, follow_symlinks=False)
