"""Reading the models under an S3 prefix, as a PC does that cannot reach MLflow."""

from pathlib import Path

from defectflow.errors import InputError, ServiceError
from defectflow.runtime import ModelError
from defectflow.stores.manifests import Manifest, sha256
from defectflow.stores.s3 import Prefix, for_each

POINTER = "champion.json"
MAX_RECORD = 2**20


def manifest_name(version: int) -> str:
    """Return the name of a version's manifest below the prefix."""
    return f"versions/{version}.json"


def file_name(version: int, path: str) -> str:
    """Return the name of one of a version's files below the prefix."""
    return f"versions/{version}/{path}"


class Published:
    """The models that have been published under one S3 prefix."""

    def __init__(self, url: str) -> None:
        self.name = url
        self.prefix = Prefix(url)

    def champion(self) -> int | None:
        pointer = self.manifest(POINTER)
        return pointer.version if pointer else None

    def checksum(self, version: int) -> str:
        return self._version(version).checksum

    def fetch(self, version: int, folder: Path) -> None:
        files = self._version(version).files
        for_each(lambda path: self.prefix.download(file_name(version, path), folder / path), files)
        for path, checksum in files.items():
            if sha256((folder / path).read_bytes()) != checksum:
                raise ModelError(f"{path} does not match its checksum")

    def manifest(self, name: str) -> Manifest | None:
        """Read the manifest of this name, or return None if there is none."""
        content = self.prefix.read(name, MAX_RECORD)
        if content is None:
            return None
        try:
            return Manifest.parse(content)
        except ValueError as error:
            raise ServiceError(f"{name} in {self.name} cannot be used: {error}") from error

    def _version(self, version: int) -> Manifest:
        manifest = self.manifest(manifest_name(version))
        if not manifest:
            raise InputError(f"{self.name} has no version {version}. Only those that were champion are published.")
        return manifest
