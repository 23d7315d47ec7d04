"""A record's SQLite file: its tables, and its format version.

It uses a rollback journal. A write-ahead log could not be read from another machine, or from a read-only copy.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from defectflow.errors import InputError

FORMAT = 1
DATABASE_FILE = "record.sqlite"
IMAGES_FOLDER = "images"
UNLISTED_FOLDER = "unlisted"
"""For images whose rows were lost."""
_APPLICATION_ID = int.from_bytes(b"DFrc")
_TABLES = (
    """CREATE TABLE models (
        id INTEGER PRIMARY KEY, name TEXT, version INTEGER, checksum TEXT NOT NULL, fingerprint TEXT NOT NULL,
        card TEXT NOT NULL)""",
    """CREATE TABLE parts (
        number INTEGER PRIMARY KEY, time REAL NOT NULL, folder TEXT, name TEXT COLLATE NOCASE,
        part_id TEXT COLLATE NOCASE, station TEXT COLLATE NOCASE, model INTEGER NOT NULL REFERENCES models,
        verdict TEXT NOT NULL, milliseconds REAL NOT NULL, key TEXT)""",
    "CREATE INDEX parts_by_time ON parts (time)",
    "CREATE INDEX parts_by_name ON parts (name)",
    "CREATE INDEX parts_by_id ON parts (part_id) WHERE part_id IS NOT NULL",
    "CREATE UNIQUE INDEX parts_by_key ON parts (key) WHERE key IS NOT NULL",
    # What is bulky stands apart, so that a search through all parts reads little.
    "CREATE TABLE findings (number INTEGER PRIMARY KEY REFERENCES parts, json TEXT NOT NULL)",
    """CREATE TABLE readings (
        number INTEGER PRIMARY KEY REFERENCES parts, width INTEGER, height INTEGER, top_score REAL, novelty REAL,
        look BLOB)""",
    """CREATE TABLE images (
        number INTEGER PRIMARY KEY REFERENCES parts, path TEXT NOT NULL, bytes INTEGER NOT NULL,
        is_ok INTEGER NOT NULL, is_sampled INTEGER NOT NULL)""",
    "CREATE INDEX images_by_kind ON images (is_ok)",
    "CREATE INDEX images_sampled ON images (is_sampled) WHERE is_sampled",
    "CREATE TABLE usage (is_ok INTEGER PRIMARY KEY, bytes INTEGER NOT NULL)",
    "INSERT INTO usage VALUES (0, 0), (1, 0)",
    """CREATE TRIGGER image_added AFTER INSERT ON images
        BEGIN UPDATE usage SET bytes = bytes + new.bytes WHERE is_ok = new.is_ok; END""",
    """CREATE TRIGGER image_removed AFTER DELETE ON images
        BEGIN UPDATE usage SET bytes = bytes - old.bytes WHERE is_ok = old.is_ok; END""",
    "CREATE TABLE gaps (start REAL NOT NULL, end REAL NOT NULL, parts INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


def connect(folder: Path, patience: float) -> sqlite3.Connection:
    """Open a record's database, which is created empty if there is none. A lock is waited for `patience` seconds."""
    return sqlite3.connect(folder / DATABASE_FILE, patience, isolation_level=None, check_same_thread=False)


def has_tables(connection: sqlite3.Connection, folder: Path) -> bool:
    """Tell a record's database from an empty one. Any other file, or a newer format, is an InputError."""
    path = folder / DATABASE_FILE
    try:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    except sqlite3.OperationalError:
        raise  # it is locked or cannot be read, which may pass
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged, or is not a record: {error}.") from error
    if tables and application != _APPLICATION_ID:
        raise InputError(f"{path} is another program's database.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, but this program knows up to {FORMAT}. Upgrade Defectflow.")
    return bool(tables)


def create_tables(connection: sqlite3.Connection) -> None:
    for statement in _TABLES:
        connection.execute(statement)


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock through a block, and store all of its changes or none."""
    connection.execute("BEGIN EXCLUSIVE")
    with connection:
        yield


def split_path(file: str) -> tuple[str, str]:
    """Split a path of any system into its folder, with the last separator, and its name."""
    name = re.split(r"[/\\]", file)[-1]
    return file.removesuffix(name), name


def storable(text: str | None) -> str | None:
    """Return a text as SQLite takes it. A file name that is not UTF-8 keeps its odd bytes as escapes."""
    return None if text is None else text.encode(errors="backslashreplace").decode()
