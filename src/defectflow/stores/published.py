"""Reading the models under an S3 prefix, as a PC does that cannot reach MLflow."""

from pathlib import Path

from defectflow.errors import InputError, ServiceError
from defectflow.runtime import ModelError
from defectflow.stores.manifests import Manifest, sha256
from defectflow.stores.s3 import Prefix, for_each

POINTER = "champion.json"
MAX_RECORD = 2**20


def manifest_name(version: int) -> str:
    return f"versions/{version}.json"


def file_name(version: int, path: str) -> str:
    return f"versions/{version}/{path}"


class Published:
    """A source of models."""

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
        if (content := self.prefix.read(name, MAX_RECORD)) is None:
            return None
        try:
            return Manifest.parse(content)
        except ValueError as error:
            raise ServiceError(f"{name} in {self.name} cannot be used: {error}") from error

    def _version(self, version: int) -> Manifest:
        if not (manifest := self.manifest(manifest_name(version))):
            raise InputError(f"{self.name} has no version {version}. Only those that were champion are published.")
        return manifest
