"""The record that names a published version's files, with their checksums."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from defectflow.runtime.card import CARD_FILE, NETWORK_FILE
from defectflow.stores.objects import is_plain

FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    """A published version's name, number and files."""

    name: str
    version: int
    files: dict[str, str]
    """The SHA-256 of each file, by its path in the model's folder."""

    @classmethod
    def of(cls, name: str, version: int, folder: Path) -> Self:
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return cls(name, version, {path.relative_to(folder).as_posix(): sha256(path.read_bytes()) for path in paths})

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Read a manifest's JSON. One that is damaged, too new or unsafe is a ValueError."""
        try:
            fields = json.loads(content)
            if fields["format"] > FORMAT:
                raise ValueError(f"it has format {fields['format']}, and this program reads up to {FORMAT}")
            manifest = cls(fields["name"], fields["version"], fields["files"])
            if not all(map(is_plain, manifest.files.keys())):
                raise ValueError("it names a file outside the model")
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"it is no manifest ({error!r:.100})") from error
        if not (manifest.name and type(manifest.version) is int and manifest.version > 0):
            raise ValueError("it names no version")
        return manifest

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2).encode()

    @property
    def checksum(self) -> str:
        """A text that tells this model from any other, since its card names the run that made it."""
        return f"{self.files.get(CARD_FILE)} {self.files.get(NETWORK_FILE)}"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
