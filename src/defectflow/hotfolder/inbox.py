"""The folder that cameras write to, and which of its files may be images."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from defectflow.errors import InputError
from defectflow.recording.database import DATABASE_FILE, IMAGES_FOLDER
from defectflow.runtime.images import is_clutter
from defectflow.runtime.survey import is_folder

log = logging.getLogger("defectflow.hotfolder")

_UNFINISHED = re.compile(r"(\.(tmp|temp|part|partial|filepart|crdownload)|\.tmp\.\w+|~)$")
"""How the names end under which programs write a file or folder before they rename it."""
_COPIES = frozenset({"#recycle", "@recycle", "#snapshot", "~snapshot", "@recently-snapshot", "dfsrprivate"})
"""Where file servers keep deleted files and copies."""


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
        self._places: dict[str, Place | None] = {}
        for own in own_folders:
            if own.resolve() == folder.resolve():
                raise InputError(f"{own} is the inbox. Verdicts, record and model need folders of their own.")
            if self.holds(own):
                self._left_out += (os.path.normcase(f"{own.resolve().relative_to(folder.resolve())}/"),)

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.folder.resolve())

    def confirm(self, name: str) -> None:
        """Note where the folders are that hold this file, if it exists."""
        places = {folder: place_of(self.folder / folder) for folder in _folders(name)}
        if place_of(self.folder / name):
            self._places.update(places)

    def is_present(self, folder: str) -> bool:
        """Tell whether a file that is missing from a folder is gone, and not only on a share that is away.

        That holds if the folder, or else the nearest above it, is the very one in which a file was last seen.
        """
        for each in _folders(f"{folder}/" if folder else ""):
            if os.path.lexists(self.folder / each):
                place = self._places.get(each)
                return place is not None and place == place_of(self.folder / each)
        return False

    def accepts(self, name: str) -> bool:
        """Tell whether a name could be that of a camera's finished image."""
        return not (any(map(_is_passed_over, name.split("/"))) or any(map(self._is_own, [name, *_folders(name)])))

    def is_alias(self, name: str) -> bool:
        """Tell whether a name only leads to a file that is judged under another, as a link to the latest does."""
        target = (self.folder / name).resolve()
        root = self.folder.resolve()
        real = target.relative_to(root).as_posix() if target.is_relative_to(root) else name
        return real != name and self.accepts(real)

    def files(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield each file that it accepts, by name. A folder that links lead to is entered once."""
        entered = {self.folder.resolve()}
        unseen = set(self._places)
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            unseen.discard(prefix.removesuffix("/"))
            for entry in self._entries(prefix):
                name = prefix + entry.name
                if _is_passed_over(entry.name):
                    continue
                if not is_folder(entry):
                    yield name, entry
                elif not self._is_own(name) and (not entry.is_symlink() or _is_new(Path(entry.path), entered)):
                    waiting.append(f"{name}/")
        for folder in unseen:
            del self._places[folder]

    def _is_own(self, name: str) -> bool:
        """Whether it is one of this program's folders, or holds the images that any record has kept."""
        parent, _, last = name.rpartition("/")
        is_kept = last == IMAGES_FOLDER and place_of(self.folder / parent / DATABASE_FILE) is not None
        return is_kept or os.path.normcase(f"{name}/").startswith(self._left_out)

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


def _is_passed_over(name: str) -> bool:
    return is_clutter(name) or name.lower() in _COPIES or _UNFINISHED.search(name.lower()) is not None


def _folders(name: str) -> Iterator[str]:
    """Yield the folders that a name lies in, from the nearest to the inbox itself, which is ""."""
    while True:
        name = name.rpartition("/")[0]
        yield name
        if not name:
            return


def _is_new(link: Path, entered: set[Path]) -> bool:
    target = link.resolve()
    if any(target.is_relative_to(folder) or folder.is_relative_to(target) for folder in entered):
        return False
    entered.add(target)
    return True
