"""Storing entries in a record."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from defectflow.errors import InputError
from defectflow.recording.database import (
    DATABASE_FILE,
    IMAGES_FOLDER,
    connect,
    create_tables,
    has_tables,
    split_path,
    storable,
    transaction,
)
from defectflow.recording.entries import Entry, Gap
from defectflow.recording.kept_images import KeptImages
from defectflow.runtime import Card

_PATIENCE = 0.5
_RECENT_CARDS = 4


class Writer:
    """An open record. A locked file or a full disk raises OSError or sqlite3.Error, and then nothing was stored."""

    def __init__(self, folder: Path, limit: int | None, makes_parents: bool = True) -> None:
        if not (folder / DATABASE_FILE).exists() and any((folder / IMAGES_FOLDER).glob("*")):
            raise InputError(f"{folder} holds {IMAGES_FOLDER}/, but no record. Choose a new folder.")
        folder.mkdir(parents=makes_parents, exist_ok=True)
        self._folder = folder
        self._connection = connect(folder, _PATIENCE)
        self._images = KeptImages(folder, self._connection)
        self._models: deque[tuple[Card, int]] = deque(maxlen=_RECENT_CARDS)
        self._data_version: int | None = None
        try:
            self._prepare(limit)
        except BaseException:
            self.close()
            raise

    def write(self, entries: Sequence[Entry], gap: Gap | None = None) -> list[OSError]:
        """Store entries, and the gap before them. Return the cause for each image that could not be kept."""
        failures = []
        written: list[Path | None] = []
        try:
            with transaction(self._connection):
                self._catch_up()
                if gap:
                    self._connection.execute("INSERT INTO gaps VALUES (?, ?, ?)", astuple(gap))
                for entry in entries:
                    number = self._insert(entry)
                    if number is not None and entry.image:
                        try:
                            written.append(self._images.add(number, entry, entry.image))
                        except OSError as error:
                            failures.append(error)
                self._images.make_room()
        except Exception:
            for path in filter(None, written):
                with suppress(OSError):
                    path.unlink()
            raise
        return failures

    def close(self) -> None:
        self._connection.close()

    def _prepare(self, limit: int | None) -> None:
        is_new = not has_tables(self._connection, self._folder)
        self._connection.execute("PRAGMA journal_mode = TRUNCATE")  # virus scanners get in the way of deleting it
        with transaction(self._connection):
            if is_new and not has_tables(self._connection, self._folder):
                create_tables(self._connection)
            self._images.set_limit(limit)
            self._catch_up()

    def _catch_up(self) -> None:
        """Trust nothing that was known before another program changed the file, as by restoring a backup."""
        (version,) = self._connection.execute("PRAGMA data_version").fetchone()
        if version != self._data_version:
            self._data_version = version
            self._models.clear()
            (last,) = self._connection.execute("SELECT coalesce(max(number), 0) FROM parts").fetchone()
            self._images.set_aside_after(last)

    def _insert(self, entry: Entry) -> int | None:
        """Add a part's rows, and return its number. If its key is there already, return None."""
        origin = entry.origin
        place = (None, None) if origin.file is None else split_path(origin.file)
        names = [(name or "").strip() or None for name in (origin.part_id, origin.station)]
        texts = map(storable, (*place, *names))
        row = (origin.time, *texts, self._model(entry.card), entry.result["verdict"], entry.milliseconds, origin.key)
        added = self._connection.execute("INSERT OR IGNORE INTO parts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        if not added.rowcount:
            return None
        number = added.lastrowid
        findings = {key: value for key, value in entry.result.items() if value and key != "verdict"}
        if findings:
            self._connection.execute("INSERT INTO findings VALUES (?, ?)", (number, json.dumps(findings)))
        self._connection.execute("INSERT INTO readings VALUES (?, ?, ?, ?, ?, ?)", (number, *entry.readings))
        return number

    def _model(self, card: Card) -> int:
        for known, model in self._models:
            if known is card:
                return model
        text = card.to_json()
        find = "SELECT id FROM models WHERE card = ?"
        if self._connection.execute(find, (text,)).fetchone() is None:
            row = (card.lineage.get("name"), card.lineage.get("version"), card.sha256, card.fingerprint, text)
            self._connection.execute("INSERT INTO models VALUES (NULL, ?, ?, ?, ?, ?)", row)
        model = int(self._connection.execute(find, (text,)).fetchone()[0])
        self._models.append((card, model))
        return model
