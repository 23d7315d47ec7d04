"""The file in a model folder that says which images the model learned from, and how their labels were read."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from defectflow.config.data import DataParams
from defectflow.errors import InputError
from defectflow.results import from_json, to_json

LEARNED_FILE = "training-data.json"
_DIGITS = 12  # a million images on each side then match by chance once in 300 audits


@dataclass(frozen=True)
class Learned:
    """What a model was trained and validated on. It names no file and shows no picture."""

    digests: list[str]
    """The first digits of each image's digest."""
    classes: dict[str, str | None] = field(default_factory=dict)
    """The setting `data.classes`."""
    folder_labels: dict[str, str] = field(default_factory=dict)
    """The setting `data.folder_labels`."""
    good_classes: tuple[str, ...] | None = None
    """The setting `data.good_classes`."""

    @classmethod
    def of(cls, digests: Iterable[str], params: DataParams) -> Self:
        """Make the record of the images with these digests, which were read with `params`."""
        short = sorted({digest[:_DIGITS] for digest in digests})
        return cls(short, dict(params.classes), dict(params.folder_labels), params.good_classes)

    def among(self, digests: Iterable[str]) -> set[str]:
        """Return those of the digests whose images the model learned from."""
        known = set(self.digests)
        return {digest for digest in digests if digest[:_DIGITS] in known}

    def save(self, folder: Path) -> None:
        """Write the record into a model folder."""
        (folder / LEARNED_FILE).write_text(json.dumps(to_json(self), separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Read a model folder's record. A folder of format 1 has none."""
        path = folder / LEARNED_FILE
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            return from_json(cls, {**stored, "digests": list(map(str, stored["digests"]))})
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"{path} is damaged. Pull the model again.") from error
