"""Recording parts in the background, so that no trouble with the record reaches a verdict."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from defectflow.errors import InputError
from defectflow.recording.backlog import Backlog
from defectflow.recording.entries import Entry, Origin
from defectflow.recording.sampler import Sampler
from defectflow.recording.settings import RecordSettings
from defectflow.recording.writer import Writer
from defectflow.runtime import Card, Inspection

log = logging.getLogger("defectflow.recording")

_NOTHING_LOST = "Nothing is lost so far."
_BATCH = 500
_PAUSE = 0.25  # seconds between writes, so that many parts share each wait for the disk
_REMINDER_SECONDS = 60
_SLOW_DISK_SECONDS = 60  # at the end, for a write that has not failed
CLOSING_SECONDS = 5.0
"""How long a record that has a fault is waited for at the end."""


class Recorder:
    """Takes inspections from any thread, at once, and writes them to a record. Use it in a `with` block.

    A folder that can never be a record is an InputError. Any other trouble is logged and shows in `fault`.
    """

    def __init__(self, settings: RecordSettings, on_stored: Callable[[Sequence[Entry]], None] | None = None) -> None:
        self.folder = settings.folder
        self.fault: str | None = None
        """What keeps parts or images out of the record at the moment, if anything."""
        self._settings = settings
        self._on_stored = on_stored
        self._backlog = Backlog()
        self._sampler = Sampler(settings.sample)
        self._writer: Writer | None = None
        self._unkept_images = 0
        self._image_fault: str | None = None
        self._warned = -float("inf")
        self._wake = threading.Event()
        self._is_closing = False
        self._is_abandoned = False
        _require_folder(self.folder)
        try:
            self._writer = Writer(self.folder, settings.limit)
        except (OSError, sqlite3.Error) as error:
            self._report(f"cannot be written: {error}")
        self._thread = threading.Thread(target=self._keep_writing, name="recorder", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def waiting(self) -> int:
        """How many parts have not been written yet."""
        return len(self._backlog)

    @property
    def lost_parts(self) -> int:
        """How many parts got no row. After `close`, that includes those which were still waiting."""
        return self._backlog.dropped_parts + (self.waiting if self._is_abandoned else 0)

    @property
    def lost_images(self) -> int:
        """How many images should have been kept, and were not."""
        return self._backlog.dropped_images + self._unkept_images

    @property
    def losses(self) -> str | None:
        """What was lost, in words, if anything was."""
        is_whole = not (self.lost_parts or self.lost_images)
        return None if is_whole else f"The record lacks {self.lost_parts:,} rows and {self.lost_images:,} images."

    def add(self, inspection: Inspection, card: Card, image: bytes | None, seconds: float, origin: Origin) -> None:
        """Record a part that the model with this card judged in so many seconds. `image` is the file as it came."""
        self.add_entry(Entry.of(inspection, card, image, seconds, origin))

    def add_entry(self, entry: Entry) -> None:
        """Record an entry. Its image is kept unless the part is OK and chance passes it over."""
        if self._sampler.takes_next():
            entry = replace(entry, is_sampled=True)
        elif entry.is_ok:
            entry = replace(entry, image=None)
        if not self._backlog.append(entry) and self.fault is None:
            self._report("cannot keep up, so it leaves out images, and then rows")
        if self._backlog.is_filling and self.fault is None:
            self._wake.set()

    def close(self) -> None:
        """Write what is waiting, for as long as the record takes any of it."""
        self._is_closing = True
        self._wake.set()
        before = None
        while self._thread.is_alive() and self.waiting != before:
            before = self.waiting
            self._thread.join(CLOSING_SECONDS)
            if self.fault is None:
                self._thread.join(_SLOW_DISK_SECONDS)
        self._is_abandoned = True

    def _keep_writing(self) -> None:
        while not self._is_abandoned and (self.waiting or not self._is_closing):
            if not (self.waiting and self._write_some() and (self.waiting >= _BATCH or self._is_closing)):
                self._wake.wait(_PAUSE)
                self._wake.clear()
        self._close_writer()

    def _write_some(self) -> bool:
        entries, gap = self._backlog.oldest(_BATCH)
        try:
            self._writer = self._writer or Writer(self.folder, self._settings.limit, makes_parents=False)
            failures = self._writer.write(entries, gap)
        except Exception as error:  # whatever it is, the line goes on, and the parts wait
            self._close_writer()
            self._report(f"cannot be written: {error}")
            return False
        if self._on_stored:
            self._on_stored(entries)
        self._unkept_images += len(failures)
        if failures:
            self._image_fault = f"cannot keep images: {failures[-1]}"
        elif any(entry.image for entry in entries):
            self._image_fault = None
        self._report(self._image_fault)
        self._backlog.done(len(entries), gap)
        return True

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    def _report(self, trouble: str | None) -> None:
        """Set `fault`. Log it when it begins and ends, and once a minute in between."""
        fault = trouble and f"The record in {self.folder} {trouble.rstrip('.')}."
        if fault and (self.fault is None or time.monotonic() > self._warned + _REMINDER_SECONDS):
            self._warned = time.monotonic()
            log.warning("%s Verdicts go on. %s", fault, self.losses or _NOTHING_LOST)
        elif self.fault and not fault:
            log.warning("The record in %s is being written again. %s", self.folder, self.losses or _NOTHING_LOST)
        self.fault = fault


def _require_folder(folder: Path) -> None:
    for place in (folder, *folder.parents):
        if place.is_file():
            raise InputError(f"The record cannot be in {folder}, since {place} is a file.")
