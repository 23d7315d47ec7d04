"""Waiting until a file is complete.

Every image format shows whether it is whole, so a file is read as soon as it is still, and the decoder decides.
One that cannot be decoded has stalled: it is read again when it changes, and is ERROR only after a long silence.
"""

import heapq
import logging
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass

from defectflow.hotfolder.inbox import Inbox
from defectflow.hotfolder.outbox import Outbox
from defectflow.hotfolder.snapshots import Signature, Snapshot
from defectflow.hotfolder.writers import can_see_writers, is_being_written
from defectflow.runtime.images import ImageError, is_image, read_bytes
from defectflow.runtime.survey import is_picture

log = logging.getLogger("defectflow.hotfolder")

STILL_SECONDS = 0.01
"""For which any file must be unchanged before it is read."""
DOUBT_SECONDS = 1.0
"""The same for a file that is still open, or that may be and ends in zeros or as the file before it did."""
OPEN_PATIENCE = 6
"""How many times longer an incomplete file is waited for while its writer has it open."""
_RETRY_SECONDS = 0.1
_UNFILLED = bytes(64)  # how a file ends that was given its full length first


@dataclass
class _Arrival:
    """A file that has no verdict yet."""

    signature: Signature | None = None
    inode: int = 0
    since: float = 0.0
    """When it was first seen with this signature."""
    old_ending: int | None = None
    """That of the file which was judged under its name before."""
    has_stalled: bool = False
    is_suspect: bool = False
    """Whether it is read even if its signature is that of a judged file."""
    has_failed: bool = False
    due: float = 0.0
    """When it is looked at next."""


class Arrivals:
    """Takes the names of files that may have changed, and gives a snapshot of each once it seems complete."""

    def __init__(self, inbox: Inbox, outbox: Outbox, patience: float) -> None:
        self._inbox = inbox
        self._outbox = outbox
        self._patience = patience
        self._sees_writers = can_see_writers(inbox.folder)
        self._waiting: dict[str, _Arrival] = {}
        self._queue: list[tuple[float, int, str]] = []
        self._turn = 0
        self._taken: dict[str, tuple[Snapshot, _Arrival]] = {}
        self.other_files: dict[str, Signature] = {}
        """Those that proved to be no images, or links to other images of the inbox."""

    @property
    def next_due(self) -> float:
        return self._queue[0][0] if self._queue else float("inf")

    def settled(self, name: str) -> Signature | None:
        """Return the signature under which a file needs nothing more. Any thread may ask."""
        if taken := self._taken.get(name):
            return taken[0].signature
        judged = self._outbox.judged.get(name)
        return judged.signature if judged else self.other_files.get(name)

    def notice(self, name: str) -> None:
        """Have a file looked at soon."""
        now = time.monotonic()
        arrival = self._waiting.get(name)
        if arrival is None or arrival.due > now + STILL_SECONDS:
            self._schedule(name, arrival or _Arrival(), now)

    def suspect(self, name: str, after: float) -> None:
        """Have a file read again after so many seconds, whatever its signature says."""
        if name not in self._waiting:
            self._schedule(name, _Arrival(is_suspect=True), time.monotonic() + after)

    def take(self, most: int) -> Iterator[Snapshot]:
        """Look at up to `most` files that are due. Answer each snapshot with `done` or `stall`."""
        for _ in range(most):
            if self.next_due > time.monotonic():
                return
            due, _, name = heapq.heappop(self._queue)
            if name in self._waiting and self._waiting[name].due == due:
                arrival = self._waiting.pop(name)
                if snapshot := self._look(name, arrival):
                    yield snapshot

    def done(self, snapshot: Snapshot) -> None:
        if self._is_newest(snapshot):
            del self._taken[snapshot.name]

    def stall(self, snapshot: Snapshot) -> None:
        """Wait for the writer of a file that could not be decoded."""
        if self._is_newest(snapshot):
            _, arrival = self._taken.pop(snapshot.name)
            arrival.has_stalled = True
            self._schedule(snapshot.name, arrival, time.monotonic())

    def _is_newest(self, snapshot: Snapshot) -> bool:
        return snapshot.name in self._taken and self._taken[snapshot.name][0] is snapshot

    def _schedule(self, name: str, arrival: _Arrival, due: float) -> None:
        arrival.due = due
        self._waiting[name] = arrival
        self._turn += 1
        heapq.heappush(self._queue, (due, self._turn, name))

    def _wait(self, name: str, arrival: _Arrival, seconds: float) -> None:
        self._schedule(name, arrival, time.monotonic() + seconds)

    def _look(self, name: str, arrival: _Arrival) -> Snapshot | None:
        try:
            return self._examine(name, arrival)
        except (FileNotFoundError, NotADirectoryError):
            if arrival.has_stalled:
                log.warning("%s went away before it was complete.", self._inbox.folder / name)
            self.other_files.pop(name, None)
            self._outbox.forget(name)
        except OSError as error:
            if not arrival.has_failed:
                log.warning("Cannot read %s: %s. Trying on.", self._inbox.folder / name, error.strerror)
            arrival.has_failed = True
            self._wait(name, arrival, DOUBT_SECONDS)
        return None

    def _examine(self, name: str, arrival: _Arrival) -> Snapshot | None:
        status = (self._inbox.folder / name).stat()
        signature = Signature.of(status)
        is_settled = signature == self.settled(name) and not arrival.is_suspect
        if is_settled or not stat.S_ISREG(status.st_mode):
            return None
        if signature == arrival.signature:
            return self._read_if_ready(name, arrival, signature)
        judged = self._outbox.judged.get(name)
        if judged.is_replaced_at(signature) if judged else arrival.signature is None:
            self._outbox.supersede(name)
        ending = judged.ending if judged else arrival.old_ending
        changed = _Arrival(signature, status.st_ino, time.monotonic(), ending, is_suspect=arrival.is_suspect)
        self._wait(name, changed, STILL_SECONDS)
        old = arrival.signature
        if arrival.has_stalled and old and old.size and (signature.size < old.size or status.st_ino != arrival.inode):
            return Snapshot(name, old, b"", True, "the file was replaced before it was complete")
        return None

    def _read_if_ready(self, name: str, arrival: _Arrival, signature: Signature) -> Snapshot | None:
        path = self._inbox.folder / name
        still = time.monotonic() - arrival.since
        least = self._patience if arrival.has_stalled or not is_image(name) else STILL_SECONDS
        if still < least:
            self._wait(name, arrival, least - still)
            return None
        if not is_picture(path) or self._inbox.is_alias(name):
            self.other_files[name] = signature
            return None
        is_open = is_being_written(path) if self._sees_writers else None
        is_final = still >= self._patience * (OPEN_PATIENCE if is_open else 1)
        if is_open and not is_final and (arrival.has_stalled or still < DOUBT_SECONDS):
            self._wait(name, arrival, min(max(still / 10, STILL_SECONDS), _RETRY_SECONDS))
            return None
        snapshot = self._read(name, signature, is_final, is_open)
        is_unfilled = is_open is not False and (
            snapshot.data.endswith(_UNFILLED) or snapshot.ending == arrival.old_ending
        )
        if Signature.of(path.stat()) != signature:
            self._wait(name, arrival, 0)
        elif is_unfilled and not is_final and (is_open or still < DOUBT_SECONDS):
            self._wait(name, arrival, DOUBT_SECONDS)
        else:
            self._inbox.confirm(name)
            self._taken[name] = (snapshot, arrival)
            return snapshot
        return None

    def _read(self, name: str, signature: Signature, is_final: bool, is_open: bool | None) -> Snapshot:
        """Read a file. A failure that may pass raises OSError, and any other is the snapshot's error."""
        try:
            return Snapshot(name, signature, read_bytes(self._inbox.folder / name), is_final)
        except ImageError as error:
            cause = error.__cause__
            if isinstance(cause, OSError) and (is_open or not (is_final and isinstance(cause, PermissionError))):
                raise cause from None
            return Snapshot(name, signature, b"", is_final, str(error))
