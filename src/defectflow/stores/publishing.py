"""Models under an S3 prefix, for PCs that cannot reach MLflow.

A version's files come first, then its manifest of checksums, and last the pointer to the champion. So whatever a reader
is pointed to is whole.
"""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

from defectflow.errors import InputError, ServiceError
from defectflow.runtime import ModelError
from defectflow.stores.objects import Prefix, for_each, is_plain
from defectflow.stores.pulling import Source, pull

FORMAT = 1
_POINTER = "champion.json"
_MAX_MANIFEST = 2**20


class Published:
    """A source of models."""

    def __init__(self, url: str) -> None:
        self.name, self._prefix = url, Prefix(url)

    def champion(self) -> int | None:
        pointer = self._manifest(_POINTER)
        return int(pointer["version"]) if pointer else None

    def fetch(self, version: int, folder: Path) -> None:
        if not (manifest := self._manifest(f"versions/{version}.json")):
            raise InputError(f"{self.name} has no version {version}. Only those that were champion are published.")
        for_each(lambda name: self._prefix.download(f"versions/{version}/{name}", folder / name), manifest["files"])
        for name, checksum in manifest["files"].items():
            if _sha256(folder / name) != checksum:
                raise ModelError(f"{name} does not match its checksum")

    def require_own(self, model: str) -> None:
        if (pointer := self._manifest(_POINTER)) and pointer["name"] != model:
            raise InputError(
                f"model.publish {self.name} belongs to the model {pointer['name']}. Choose another prefix."
            )

    def _upload(self, source: Source, version: int) -> dict[str, Any]:
        """Put a version in place, whole, without pointing to it. Returns its manifest."""
        self.require_own(source.name)
        with tempfile.TemporaryDirectory() as scratch:
            pull(source, folder := Path(scratch, "model"), version)
            files = {p.relative_to(folder).as_posix(): _sha256(p) for p in sorted(folder.rglob("*")) if p.is_file()}
            for_each(lambda name: self._prefix.upload(folder / name, f"versions/{version}/{name}"), files)
        manifest = {"format": FORMAT, "name": source.name, "version": version, "files": files}
        self._prefix.write(f"versions/{version}.json", json.dumps(manifest, indent=2).encode())
        return manifest

    def follow(self, source: Source) -> int | None:
        """Point to the champion of `source`. If that changes meanwhile, a slower writer still ends on the new one."""
        published = None
        while (champion := source.champion()) not in (published, None):
            self._prefix.write(_POINTER, json.dumps(self._upload(source, champion), indent=2).encode())
            published = champion
        return published

    def _manifest(self, name: str) -> dict[str, Any] | None:
        if (content := self._prefix.read(name, _MAX_MANIFEST)) is None:
            return None
        try:
            manifest: dict[str, Any] = json.loads(content)
            if manifest["format"] > FORMAT:
                raise ValueError(f"it has format {manifest['format']}, and this program reads up to {FORMAT}")
            if not (manifest["name"] and manifest["version"] > 0 and all(map(is_plain, manifest["files"].keys()))):
                raise ValueError("it names a file outside the model")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ServiceError(f"{name} in {self.name} cannot be used: {error}") from error
        return manifest


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
