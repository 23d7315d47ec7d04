"""The image files of a record, and keeping the record under its disk limit."""

import logging
import re
import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from defectflow.recording.database import IMAGES_FOLDER, UNLISTED_FOLDER, split_path
from defectflow.recording.entries import Entry
from defectflow.recording.settings import LIMIT
from defectflow.runtime.formats import SUFFIX_BY_START
from defectflow.runtime.images import is_image

log = logging.getLogger("defectflow.recording")

_PER_FOLDER = 1000
_BLOCK = 4096  # a file takes whole blocks of the disk
_OK_SHARE = 0.1  # of the room for images, that those of OK parts need not give up to the others
_HEADROOM = 256 * 2**20
_HEADROOM_SHARE = 0.05


class KeptImages:
    """Adds and deletes a record's images. It is used within the write lock, so several programs can share a record."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self._folder = folder
        self._connection = connection

    def set_limit(self, limit: int | None) -> None:
        """Store the limit, if one is given. Were it each program's own, the lowest would delete the others' images."""
        self._connection.execute("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value)")
        if limit is not None:
            self._connection.execute("REPLACE INTO settings VALUES ('limit', ?)", (min(limit, 2**62),))

    def add(self, number: int, entry: Entry, image: bytes) -> Path | None:
        """Keep the image of the part with this number and return its path, or raise OSError."""
        size = -(-len(image) // _BLOCK) * _BLOCK
        if size > self._room():
            raise OSError("its limit leaves no room beside the rows; raise --record-limit, or begin a new record")
        if not self.make_room(size, entry.is_ok):
            return None
        if size > spare_bytes(self._folder):
            raise OSError("its disk is nearly full")
        moment = time.strftime("%Y%m%d-%H%M%S", time.localtime(entry.origin.time))  # a number can come round again
        path = self._subfolder(number) / f"{number}_{moment}_{_safe_name(entry.origin.file, image)}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image)
        except OSError:
            with suppress(OSError):
                path.unlink()
            raise
        row = (number, path.relative_to(self._folder).as_posix(), size, entry.is_ok, entry.is_sampled)
        self._connection.execute("INSERT INTO images VALUES (?, ?, ?, ?, ?)", row)
        return path

    def make_room(self, size: int = 0, is_ok: bool = False) -> bool:
        """Delete the oldest images until one of this size fits, and return whether it does.

        Those of OK parts go first, down to their own small share. Nor does a new one take more than that from others.
        """
        room = self._room()
        while True:
            used = dict(self._connection.execute("SELECT is_ok, bytes FROM usage").fetchall())
            if used[False] + used[True] + size <= max(room, 0):
                return True
            has_excess = used[True] + (size if is_ok else 0) > _OK_SHARE * room
            takes_ok = has_excess or not used[False]
            if not self._delete_oldest(takes_ok) and (is_ok or not self._delete_oldest(not takes_ok)):
                return False

    def set_aside_after(self, last: int) -> None:
        """Move away the images beyond the last row, which a killed program or a restored database leaves."""
        strays = [
            path
            for subfolder in (self._folder / IMAGES_FOLDER).glob("[0-9]*")
            if subfolder.name >= self._subfolder(last).name
            for path in subfolder.glob("*_*")
            if _number_of(path) > last
        ]
        if strays:
            unlisted = self._folder / UNLISTED_FOLDER
            unlisted.mkdir(exist_ok=True)
            for path in strays:
                with suppress(PermissionError):  # on Windows, somebody is looking at it
                    path.replace(unlisted / path.name)
            log.warning("%d images have no row, after a kill or a restore. They are now in %s.", len(strays), unlisted)

    def _room(self) -> int:
        """What the limit leaves for images."""
        limit, rows = self._connection.execute(
            "SELECT (SELECT value FROM settings WHERE name = 'limit'), page_count * page_size "
            "FROM pragma_page_count, pragma_page_size"
        ).fetchone()
        return int((limit or LIMIT) - rows)

    def _delete_oldest(self, is_ok: bool) -> bool:
        query = "SELECT number, path, is_sampled FROM images WHERE is_ok = ? ORDER BY number LIMIT 1"
        oldest = self._connection.execute(query, (is_ok,)).fetchone()
        if oldest is None:
            return False
        number, name, is_sampled = oldest
        path = image_path(self._folder, name)
        with suppress(PermissionError):  # on Windows, somebody is looking at it
            path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()
        self._connection.execute("DELETE FROM images WHERE number = ?", (number,))
        if is_sampled:  # what is left from before it favours one verdict, so it is no random sample any more
            self._connection.execute("UPDATE images SET is_sampled = 0 WHERE is_sampled AND number < ?", (number,))
        return True

    def _subfolder(self, number: int) -> Path:
        return self._folder / IMAGES_FOLDER / f"{number // _PER_FOLDER:06}"


def image_path(folder: Path, stored: str) -> Path:
    """Return where a record's image lies. Whatever the database says, that is among the record's images."""
    return folder.joinpath(IMAGES_FOLDER, *(_plain(name).lstrip(".") for name in stored.split("/")[1:]))


def spare_bytes(folder: Path) -> int:
    """Return how much a record may still write. The rest of the disk is left for verdict files and for rows."""
    disk = shutil.disk_usage(folder)
    return disk.free - min(_HEADROOM, int(_HEADROOM_SHARE * disk.total))


def _number_of(image: Path) -> int:
    number = image.name.partition("_")[0]
    return int(number) if number.isdecimal() else 0


def _safe_name(file: str | None, image: bytes) -> str:
    name = _plain(split_path(file or "part")[1])[-50:]
    return name if is_image(name) else name + SUFFIX_BY_START.get(image[:2], ".bin")


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)
