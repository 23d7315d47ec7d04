"""Writing a registry's champions under an S3 prefix, or into a folder on a file share.

A version's files come first, then its manifest of checksums, and last the pointer to the champion. So whatever a reader
is pointed to is whole. Before that, the place and the version's number are claimed, each by an object that can be
written only once. Everything that is written is read back.
"""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from defectflow.errors import InputError, OutageError, ServiceError
from defectflow.files import write_atomically
from defectflow.project import digest
from defectflow.runtime.card import CARD_FILE, ModelError
from defectflow.stores.file_share import FileShare
from defectflow.stores.manifests import Manifest, sha256
from defectflow.stores.objects import for_each
from defectflow.stores.published import MAX_RECORD, POINTER, Published, file_name, manifest_name
from defectflow.stores.pulling import pull
from defectflow.stores.registry import MissingFileError, Registry
from defectflow.stores.tracking import has_run

_OWNER = "claims/owner"
_ROUNDS = 5
_WAY_OUT = "Choose another place in model.publish, or unset it. To start over there, move what it holds elsewhere."


class Publisher:
    """Publishes from one registry to one place. A folder's path may be relative to the project."""

    def __init__(self, registry: Registry, address: str) -> None:
        self._registry = registry
        self._published = Published(address, registry.project.root)
        self._store = self._published.store
        self.address = self._store.address
        self._used_before = registry.project.state / "published" / digest(self.address)

    def require_own(self) -> None:
        """Refuse a place that another registry publishes to, or that has versions which this one knows nothing of."""
        if isinstance(self._store, FileShare):
            self._require_usable(self._store.folder)
        pointer = self._published.manifest(POINTER)
        if pointer and pointer.name != self._registry.name:
            raise InputError(f"model.publish {self.address} belongs to the model {pointer.name}. Choose another place.")
        numbers = self._published_versions()
        owner = self._store.read(_OWNER, MAX_RECORD)
        if owner is not None:
            is_own = owner == self._claim()
        else:  # 0.1.0 claimed nothing, so the models themselves must tell
            is_own = not numbers or any(map(self._is_from_here, reversed(numbers)))
        if not is_own:
            raise InputError(
                f"model.publish {self.address} belongs to another registry, as when this project is a git clone. "
                f"Share that registry through MLFLOW_TRACKING_URI, or publish elsewhere. {_WAY_OUT}"
            )
        for number in {*numbers[-1:], *([pointer.version] if pointer else [])}:
            is_same = self._is_same(number)
            if not (self._registry.was_champion(number) if is_same is None else is_same):
                raise self._diverged(number)

    def publish(self) -> int | None:
        """Point to the registry's champion. If that changes meanwhile, a slower writer still ends on the new one."""
        for _ in range(_ROUNDS):
            champion = self._registry.champion()
            if champion is None:
                return None
            self.require_own()
            if not self._store.create(_OWNER, self._claim()):
                self.require_own()
            write_atomically(self._used_before, self.address)
            pointer = self._upload(champion).to_json()
            self._store.write(POINTER, pointer)
            if self._store.read(POINTER, MAX_RECORD) == pointer and self._registry.champion() == champion:
                return champion
        raise ServiceError(f"{POINTER} in {self.address} does not read back as it was written.")

    def _require_usable(self, folder: Path) -> None:
        """Refuse a folder in the dataset, and one whose share is away.

        An unmounted share is an empty folder. Publishing there would succeed, and no line PC would see it.
        """
        if folder.resolve().is_relative_to(self._registry.project.data.resolve()):
            raise InputError(f"model.publish {folder} lies inside the project's data. Choose another folder.")
        claims = (folder / _OWNER).parent
        if self._used_before.exists() and not claims.is_dir():
            raise OutageError(
                f"model.publish {folder} held this project's models, and is now gone or empty. Is the share mounted? "
                f"If they are lost, make the folder {claims} to start over."
            )

    def _upload(self, version: int) -> Manifest:
        """Put a version in place, whole, without pointing to it. A file that is lost or damaged there is mended."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            pull(self._registry, folder, version)
            own = Manifest.of(self._registry.name, version, folder)
            existing = self._published.manifest(manifest_name(version))
            if existing is None and not self._store.create(f"claims/{version}", own.checksum.encode()):
                raise self._diverged(version)
            if existing and existing.checksum != own.checksum:
                raise self._diverged(version)
            manifest = existing or own
            unchanged = [path for path, checksum in manifest.files.items() if own.files.get(path) == checksum]
            for_each(lambda path: self._ensure(file_name(version, path), (folder / path).read_bytes()), unchanged)
        if existing is None:
            self._ensure(manifest_name(version), manifest.to_json())
        return manifest

    def _ensure(self, name: str, content: bytes) -> None:
        if not self._store.holds(name, content):
            self._store.write(name, content)
            self._store.require_intact(name, content)

    def _claim(self) -> bytes:
        return json.dumps({"name": self._registry.name, "registry": self._registry.identity()}).encode()

    def _published_versions(self) -> list[int]:
        found = (re.fullmatch(r"([0-9]{1,9})\.json", name) for name in self._store.names_in("versions"))
        return sorted(int(match[1]) for match in found if match)

    def _is_same(self, version: int) -> bool | None:
        """Compare a published version with the registry's of that number. Returns None if either is gone."""
        manifest = self._published.manifest(manifest_name(version))
        if manifest is None or version not in (each.version for each in self._registry.versions()):
            return None
        with tempfile.TemporaryDirectory() as scratch, suppress(MissingFileError, ModelError):
            self._registry.fetch(version, Path(scratch, "model"))
            return manifest.files.get(CARD_FILE) == sha256(Path(scratch, "model", CARD_FILE).read_bytes())
        return None

    def _is_from_here(self, version: int) -> bool:
        """Whether a published version is this registry's. If that has deleted it, the run that made it still tells."""
        is_same = self._is_same(version)
        if is_same is not None:
            return is_same
        with suppress(ValueError, KeyError, TypeError):
            card = json.loads(self._store.read(file_name(version, CARD_FILE), MAX_RECORD) or b"")
            run_id = card["lineage"]["run_id"]
            return self._registry.version_of(run_id) == version or has_run(self._registry.project, run_id)
        return False

    def _diverged(self, version: int) -> InputError:
        return InputError(
            f"model.publish {self.address} holds a version {version} that is not this registry's, and a published "
            f"version is never overwritten. Is this a copy of the project, or an older backup? {_WAY_OUT}"
        )
