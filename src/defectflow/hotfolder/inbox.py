"""The folder that cameras write to, and which of its files may be images."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from defectflow.errors import InputError
from defectflow.runtime.images import is_clutter

log = logging.getLogger("defectflow.hotfolder")

_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "~")
"""How the names end under which programs write a file before they rename it."""


class Place(NamedTuple):
    """What tells a file or folder from another that takes its path, as an empty mount point takes a share's."""

    device: int
    inode: int


def place_of(path: Path) -> Place | None:
    """Return the identity of what is at a path now, or None if nothing can be reached there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return Place(status.st_dev, status.st_ino)


class Inbox:
    """A folder of images. A file's name is its path below that folder, with forward slashes."""

    def __init__(self, folder: Path, own_folders: Sequence[Path]) -> None:
        """`own_folders` are never looked into, even if they lie in the inbox."""
        if not folder.is_dir():
            raise InputError(f"The inbox {folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
        self.folder = folder
        self._left_out: tuple[str, ...] = ()
        self._unlisted: set[str] = set()
        self._place = place_of(folder)
        for own in own_folders:
            if own.resolve() == folder.resolve():
                raise InputError(f"{own} is the inbox. Verdicts, record and model need folders of their own.")
            if self.holds(own):
                self._left_out += (os.path.normcase(f"{own.resolve().relative_to(folder.resolve())}/"),)

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.folder.resolve())

    def is_present(self) -> bool:
        """Tell whether the folder is the one in which images were last seen. If not, a missing file proves nothing."""
        return self._place is not None and place_of(self.folder) == self._place

    def confirm(self, place: Place | None) -> None:
        """Note that the folder at this place has been seen to hold images."""
        self._place = place

    def accepts(self, name: str) -> bool:
        """Tell whether a name could be that of a camera's finished image."""
        is_hidden = any(map(is_clutter, name.split("/")))
        return not (is_hidden or name.lower().endswith(_UNFINISHED) or self._is_own(name))

    def files(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield each file that it accepts, by name. A folder that links lead to is entered once."""
        root = self.folder.resolve()
        entered = {root}
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            for entry in self._entries(prefix):
                name = prefix + entry.name
                if is_clutter(entry.name) or entry.name.lower().endswith(_UNFINISHED):
                    continue
                if not _is_folder(entry):
                    yield name, entry
                elif not self._is_own(name) and (not entry.is_symlink() or _is_new(Path(entry.path), entered)):
                    waiting.append(f"{name}/")

    def _is_own(self, name: str) -> bool:
        return os.path.normcase(f"{name}/").startswith(self._left_out)

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        """List a folder, and log it when that begins to fail and when it works again."""
        folder = self.folder / prefix
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            if prefix not in self._unlisted and not (prefix and isinstance(error, FileNotFoundError)):
                self._unlisted.add(prefix)
                log.warning("Cannot read %s: %s. Waiting for it.", folder, error.strerror)
            return []
        if prefix in self._unlisted:
            self._unlisted.remove(prefix)
            log.warning("%s can be read again.", folder)
        return entries


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_new(link: Path, entered: set[Path]) -> bool:
    target = link.resolve()
    if any(target.is_relative_to(folder) or folder.is_relative_to(target) for folder in entered):
        return False
    entered.add(target)
    return True
