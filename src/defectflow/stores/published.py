"""Reading the models under an S3 prefix or on a file share, as a PC does that cannot reach MLflow."""

from pathlib import Path

from defectflow.config.fields import S3_URL, require_prefix_or_folder
from defectflow.errors import InputError, ServiceError
from defectflow.runtime import ModelError
from defectflow.runtime.card import CARD_FILE
from defectflow.stores.file_share import FileShare
from defectflow.stores.manifests import Manifest, sha256
from defectflow.stores.objects import ObjectStore, for_each

POINTER = "champion.json"
MAX_RECORD = 2**20


def manifest_name(version: int) -> str:
    """Return the name of a version's manifest below the prefix."""
    return f"versions/{version}.json"


def file_name(version: int, path: str) -> str:
    """Return the name of one of a version's files below the prefix."""
    return f"versions/{version}/{path}"


def open_store(address: str, start: Path) -> ObjectStore:
    """Open an S3 prefix, or a folder whose path may be relative to `start`."""
    if S3_URL.fullmatch(address):
        from defectflow.stores.s3 import Prefix  # botocore is slow to import

        return Prefix(address)
    try:
        return FileShare(require_prefix_or_folder(address), start)
    except ValueError as error:
        raise InputError(f"Models cannot be read from '{address:.200}'. {error}.") from error


class Published:
    """The models that have been published under one S3 prefix, or in one folder."""

    def __init__(self, address: str, start: Path = Path()) -> None:
        self.store = open_store(address, start)
        self.name = self.store.address

    def champion(self) -> int | None:
        pointer = self.manifest(POINTER)
        if pointer is None:
            self._require_right_place()
            return None
        if pointer.checksum != self.checksum(pointer.version):
            other = manifest_name(pointer.version)
            raise ServiceError(f"{POINTER} and {other} in {self.name} name two models. Is it still being copied?")
        return pointer.version

    def checksum(self, version: int) -> str:
        return self._version(version).checksum

    def fetch(self, version: int, folder: Path) -> None:
        files = self._version(version).files
        for_each(lambda path: self.store.download(file_name(version, path), folder / path), files)
        for path, checksum in files.items():
            if sha256((folder / path).read_bytes()) != checksum:
                raise ModelError(f"{path} does not match its checksum")

    def manifest(self, name: str) -> Manifest | None:
        """Read the manifest of this name, or return None if there is none."""
        content = self.store.read(name, MAX_RECORD)
        if content is None:
            return None
        try:
            return Manifest.parse(content)
        except ValueError as error:
            raise ServiceError(f"{name} in {self.name} cannot be used: {error}") from error

    def _version(self, version: int) -> Manifest:
        manifest = self.manifest(manifest_name(version))
        if not manifest:
            self._require_right_place()
            raise InputError(f"{self.name} has no version {version}. Only those that were champion are published.")
        return manifest

    def _require_right_place(self) -> None:
        """Name the cause where a model is missing because the address is wrong or the share is gone."""
        self.store.require_reachable()
        if self.store.read(CARD_FILE, 1) is not None:
            raise InputError(f"{self.name} is one model's folder. Give the place that model.publish names.")
