"""Objects as files in a folder, which is usually on a file share."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from defectflow.errors import InputError, OutageError, ServiceError
from defectflow.files import staged, write_new
from defectflow.stores.objects import ObjectStore

_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\|//")
_LASTING = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.ENOENT, errno.EISDIR, errno.ENAMETOOLONG)
"""Failures that trying again does not mend. Any other is taken for the network's."""


class FileShare(ObjectStore):
    """The files below one folder. Each is written under a hidden name, flushed, and renamed."""

    def __init__(self, path: str, start: Path) -> None:
        """Name the folder by a path, which may be relative to `start`."""
        if sys.platform != "win32" and _WINDOWS_PATH.match(path):
            raise InputError(f"{path:.200} is a Windows path. Mount the share here, and give the path of that mount.")
        self.folder = start.absolute() / os.path.expanduser(path)  # noqa: PTH111  (Path's raises on an unknown user)
        self.address = str(self.folder)

    def require_reachable(self) -> None:
        with self._explaining():
            if not self.folder.is_dir():
                raise InputError(
                    f"There is no folder {self.folder}. Is the share connected? "
                    "An S3 prefix is written as s3://bucket/path."
                )

    def names_in(self, folder: str) -> list[str]:
        with self._explaining():
            try:
                return [entry.name for entry in os.scandir(self.folder / folder) if entry.is_file()]
            except FileNotFoundError:
                return []

    def read(self, name: str, limit: int) -> bytes | None:
        with self._explaining():
            try:
                with (self.folder / name).open("rb") as file:
                    return file.read(limit)
            except FileNotFoundError:
                return None

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining():
            shutil.copyfile(self.folder / name, path)

    def write(self, name: str, content: bytes) -> None:
        with self._explaining(), staged(self.folder / name) as draft:
            draft.write_bytes(content)

    def _write_new(self, name: str, content: bytes) -> bool:
        with self._explaining():
            return write_new(self.folder / name, content)

    def _delete(self, name: str) -> None:
        with self._explaining():
            (self.folder / name).unlink()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except NotADirectoryError as error:
            raise InputError(f"{self.folder} is not a folder.") from error
        except OSError as error:
            failure = ServiceError if error.errno in _LASTING else OutageError
            raise failure(f"The folder {self.folder} cannot be used: {error}") from error
