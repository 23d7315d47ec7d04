"""What `watch` remembers across restarts: the files that it has judged, and the verdicts that it still owes."""

import hashlib
import json
import os
import sqlite3
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import quote

from filelock import FileLock, Timeout

from defectflow.errors import InputError, ServiceError
from defectflow.hotfolder.inbox import place_of
from defectflow.hotfolder.snapshots import Judged, Signature
from defectflow.recording.database import transaction
from defectflow.recording.entries import Entry, Origin, StoredReadings, stored_card
from defectflow.runtime import Card
from defectflow.runtime.records import Verdict

FORMAT = 1
LEDGER_FILE = "ledger.sqlite"
_WITHOUT_LOCKS = "win32-none" if sys.platform == "win32" else "unix-none"  # shares get SQLite's locks wrong
_TABLES = f"""
    BEGIN;
    CREATE TABLE files (
        name BLOB PRIMARY KEY, size INTEGER, modified TEXT, changed TEXT, digest TEXT, verdict TEXT) WITHOUT ROWID;
    CREATE TABLE owed (key TEXT UNIQUE, name BLOB, digest TEXT, card TEXT, entry TEXT);
    CREATE TABLE cards (digest TEXT PRIMARY KEY, json TEXT);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Owed(NamedTuple):
    """A verdict that has been decided, and whose file or row may not be in place yet."""

    key: str
    name: str
    digest: str
    """Of the image."""
    entry: Entry | None
    """For the record, if one is kept."""


class Ledger:
    """The open ledger in a folder. Only one program can have it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER_FILE
        self._card: tuple[Card, str] | None = None
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(folder / "lock", timeout=0))
            except Timeout as error:
                raise ServiceError(f"Another 'defectflow watch' is writing to {folder.parent}.") from error
            address = f"file:{quote(os.fsencode(self._path.absolute()), safe='')}?vfs={_WITHOUT_LOCKS}"
            self._connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            stack.callback(self._connection.close)
            self._prepare()
            self._closing = stack.pop_all()
        self._place = place_of(self._path)

    def close(self) -> None:
        self._closing.close()

    def is_in_place(self) -> bool:
        """Tell whether its path still leads to the file that is open."""
        return place_of(self._path) == self._place

    def files(self) -> dict[str, Judged]:
        files = {}
        for name, size, modified, changed, digest, verdict in self._connection.execute("SELECT * FROM files"):
            shared = cast(Verdict, sys.intern(verdict))
            files[os.fsdecode(name)] = Judged(Signature(size, int(modified), int(changed)), digest, shared)
        return files

    def owed(self) -> list[Owed]:
        """Return what is owed, oldest first. The entries have no images."""
        cards = {digest: stored_card(text) for digest, text in self._connection.execute("SELECT * FROM cards")}
        return [
            Owed(key, os.fsdecode(name), digest, _entry(entry, cards[card]) if entry else None)
            for key, name, digest, card, entry in self._connection.execute("SELECT * FROM owed ORDER BY rowid")
        ]

    def commit(self, files: Mapping[str, Judged | None], owed: Sequence[Owed], paid: Collection[str]) -> None:
        """Store all of these changes on the disk, or none. A file that maps to None is forgotten."""
        execute = self._connection.execute
        with transaction(self._connection):
            for name, judged in files.items():
                if judged:
                    size, *times = judged.signature
                    row = (os.fsencode(name), size, *map(str, times), judged.digest, judged.verdict)
                    execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", row)
                else:
                    execute("DELETE FROM files WHERE name = ?", (os.fsencode(name),))
            for key, name, digest, entry in owed:
                stored = (self._card_digest(entry.card), _entry_json(entry)) if entry else (None, None)
                execute("INSERT INTO owed VALUES (?, ?, ?, ?, ?)", (key, os.fsencode(name), digest, *stored))
            self._connection.executemany("DELETE FROM owed WHERE key = ?", [(key,) for key in paid])

    def _prepare(self) -> None:
        execute = self._connection.execute
        try:
            execute("PRAGMA locking_mode = EXCLUSIVE")  # so its log needs no shared memory, which a share lacks
            (version,) = execute("PRAGMA user_version").fetchone()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self._path} is damaged. Delete its folder, and the inbox is judged anew.") from error
        if version > FORMAT:
            raise InputError(f"{self._path} has format {version}, but this program knows up to {FORMAT}.")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        if not version:
            self._connection.executescript(_TABLES)
        execute("DELETE FROM cards WHERE digest NOT IN (SELECT card FROM owed WHERE card NOTNULL)")

    def _card_digest(self, card: Card) -> str:
        if self._card is None or self._card[0] is not card:
            text = card.to_json()
            self._card = (card, hashlib.sha256(text.encode()).hexdigest())
            self._connection.execute("INSERT OR IGNORE INTO cards VALUES (?, ?)", (self._card[1], text))
        return self._card[1]


def _entry_json(entry: Entry) -> str:
    *numbers, look = entry.readings
    return json.dumps([astuple(entry.origin), entry.result, entry.milliseconds, numbers, look and look.hex()])


def _entry(text: str, card: Card) -> Entry:
    origin, result, milliseconds, numbers, look = json.loads(text)
    readings = StoredReadings(*numbers)._replace(look=look and bytes.fromhex(look))
    return Entry(Origin(*origin), card, result, milliseconds, readings)
