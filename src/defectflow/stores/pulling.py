"""Pulling a registered version into a folder."""

import tempfile
from dataclasses import replace
from pathlib import Path

from defectflow.errors import InputError, ServiceError
from defectflow.files import staged
from defectflow.runtime import Inspector, ModelError
from defectflow.runtime.card import CARD_FILE
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import MODEL_FOLDER


def pull(registry: Registry, folder: Path, version: int | None = None) -> int:
    """Make `folder` a version, by default the champion. An older model there goes only once the new one loads."""
    if version is None and (version := registry.champion()) is None:
        raise InputError(f"{registry.name} has no champion yet. 'defectflow models' lists its versions.")
    folder = folder.resolve()
    if folder.exists() and not (folder / CARD_FILE).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than a model. Pull into a new folder.")
    with staged(folder) as draft, tempfile.TemporaryDirectory(dir=folder.parent, prefix=".pull-") as scratch:
        registry.download(version, MODEL_FOLDER, Path(scratch)).rename(draft)
        try:
            card = Inspector.load(draft).card
        except ModelError as error:
            raise ServiceError(f"Version {version} of {registry.name} is damaged in the registry: {error}") from error
        replace(card, lineage=card.lineage | {"name": registry.name, "version": version}).save(draft)
        ours = {"__pycache__", *(entry.name for entry in draft.iterdir())}
        if folder.exists() and (foreign := sorted(e.name for e in folder.iterdir() if e.name not in ours)):
            raise InputError(f"{folder} also holds {foreign[0]}, which is no part of a model. Move that out first.")
    return version
