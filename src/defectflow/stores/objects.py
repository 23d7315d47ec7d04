"""What an S3 prefix and a file share have in common: named objects, which a reader finds whole or not at all."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from defectflow.errors import ServiceError

_THREADS = 8
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"|?*\\]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)', re.I
)
Item = TypeVar("Item")


class ObjectStore(ABC):
    """Objects with names such as `versions/1.json`. Every failure becomes an error that names the address."""

    address: str

    @abstractmethod
    def require_reachable(self) -> None:
        """Fail if the store itself is not there, as opposed to being empty."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """List the objects that lie directly in a folder, by the last part of their names."""

    @abstractmethod
    def read(self, name: str, limit: int) -> bytes | None:
        """Return at most `limit` bytes of an object, or None if there is no such object."""

    @abstractmethod
    def download(self, name: str, path: Path) -> None:
        """Copy an object to a file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Write or replace an object in one step."""

    @abstractmethod
    def _write_new(self, name: str, content: bytes) -> bool:
        """Write an object in one step. Returns False, and changes nothing, if another writer came first."""

    @abstractmethod
    def _delete(self, name: str) -> None:
        """Delete an object."""

    def holds(self, name: str, content: bytes) -> bool:
        """Tell whether an object has exactly this content."""
        return self.read(name, len(content) + 1) == content

    def require_intact(self, name: str, content: bytes) -> None:
        """Read back what was just written. A wrong object is deleted, so that no reader or later writer meets it."""
        if not self.holds(name, content):
            with suppress(ServiceError):
                self._delete(name)
            raise ServiceError(f"{name} in {self.address} does not read back as it was written.")

    def create(self, name: str, content: bytes) -> bool:
        """Write an object unless there is one. Returns whether it has this content now."""
        existing = self.read(name, len(content) + 1)
        if existing is not None:
            return existing == content
        if not self._write_new(name, content):
            return self.holds(name, content)
        self.require_intact(name, content)
        return True


def for_each(transfer: Callable[[Item], Any], items: Iterable[Item]) -> None:
    """Transfer several items at a time. The first failure stops those that have not begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        for _ in pool.map(transfer, items):
            pass


def stays_inside(name: str) -> bool:
    """Whether an object's name is a path that stays inside the folder that it is written to, on Linux or macOS."""
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name)) and "\0" not in name


def is_plain(name: str) -> bool:
    """Tell whether a name stays inside its folder on Windows too, where it could be a drive, device or stream."""
    return stays_inside(name) and not any(map(_NOT_ON_WINDOWS.search, name.split("/")))
