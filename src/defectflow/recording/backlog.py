"""The entries that wait for a record to take them, in bounded memory."""

import itertools
import threading
from collections import deque
from dataclasses import replace

from defectflow.recording.entries import Entry, Gap

MAX_ENTRIES = 100_000
MAX_IMAGE_BYTES = 256 * 2**20


class Backlog:
    """A queue of entries that never makes a thread wait for room. When it is full it drops images, and then rows."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: deque[Entry] = deque()
        self._image_bytes = 0
        self.gap: Gap | None = None
        """The parts that were dropped, and that the record has not yet been told of."""
        self.dropped_parts = 0
        self.dropped_images = 0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_filling(self) -> bool:
        return self._image_bytes > MAX_IMAGE_BYTES // 8

    def append(self, entry: Entry) -> bool:
        """Add an entry, and return whether there was room for all of it."""
        size = len(entry.image or b"")
        room = MAX_IMAGE_BYTES // 2 if entry.is_ok else MAX_IMAGE_BYTES
        with self._lock:
            if len(self._entries) >= MAX_ENTRIES:
                gap = self.gap or Gap(entry.origin.time, entry.origin.time, 0)
                self.gap = Gap(gap.start, entry.origin.time, gap.parts + 1)
                self.dropped_parts += 1
                return False
            if size and self._image_bytes and self._image_bytes + size > room:
                self._entries.append(replace(entry, image=None))
                self.dropped_images += 1
                return False
            self._entries.append(entry)
            self._image_bytes += size
            return True

    def oldest(self, count: int) -> tuple[list[Entry], Gap | None]:
        """Return the first entries and the gap. They stay here until they are `done`."""
        with self._lock:
            return list(itertools.islice(self._entries, count)), self.gap

    def done(self, count: int, gap: Gap | None) -> None:
        """Remove what `oldest` gave."""
        with self._lock:
            for _ in range(count):
                self._image_bytes -= len(self._entries.popleft().image or b"")
            if gap and self.gap:
                since = self.gap.parts - gap.parts
                self.gap = Gap(gap.end, self.gap.end, since) if since else None
