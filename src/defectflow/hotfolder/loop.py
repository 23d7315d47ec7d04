"""The loop of `watch`: notice files, read those that are complete, judge them, and hand the verdicts on in order."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from defectflow.errors import InputError, ServiceError
from defectflow.hotfolder.arrivals import Arrivals
from defectflow.hotfolder.inbox import Inbox, place_of
from defectflow.hotfolder.judging import Judge, Outcome
from defectflow.hotfolder.notices import follow_events, keep_listing
from defectflow.hotfolder.outbox import Outbox
from defectflow.hotfolder.snapshots import Snapshot
from defectflow.runtime.batch import WORKERS

log = logging.getLogger("defectflow.hotfolder")

MAX_HELD_BYTES = 256 * 2**20
MAX_HELD_FILES = 2000
"""Images are read ahead of the model up to these, so that a camera may use their names again."""
_BATCH = 64
_IDLE_SECONDS = 0.2
_COARSE_SECONDS = 2.1  # FAT's times have steps of 2 s


class _Job(NamedTuple):
    snapshot: Snapshot
    outcome: Future[Outcome | None]


class HotFolder:
    """Gives each image in an inbox one verdict. `patience` is the seconds for which a stalled file is waited for."""

    def __init__(self, inbox: Inbox, outbox: Outbox, judge: Judge, patience: float) -> None:
        self._inbox = inbox
        self._outbox = outbox
        self._judge = judge
        self._arrivals = Arrivals(inbox, outbox, patience)
        self._noticed: deque[str] = deque()
        self._jobs: deque[_Job] = deque()
        self._held_bytes = 0
        self._wake = threading.Event()
        self._stop = threading.Event()
        self._fault: str | None = None

    def run(self, has_events: bool = True) -> None:
        """Work until `stop` is called, or the program is interrupted."""
        listing = (self._inbox, self._arrivals.settled, self._remembered, self._tell, self._stop)
        threading.Thread(target=keep_listing, args=listing, daemon=True).start()
        events = threading.Thread(target=follow_events, args=(self._inbox, self._tell, self._stop), daemon=True)
        if has_events:
            events.start()
        pool = ThreadPoolExecutor(WORKERS)
        try:
            while not self._stop.is_set():
                self._wake.clear()
                self._take_in(pool)
                self._wake.wait(self._pause() if self._hand_on() else _IDLE_SECONDS)
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)
            if has_events:
                events.join(1)  # its library must not be running while Python shuts down

    def stop(self) -> None:
        self._stop.set()
        self._wake.set()

    def _tell(self, names: Iterable[str]) -> None:
        self._noticed.extend(names)
        if self._noticed:
            self._wake.set()

    def _remembered(self) -> set[str]:
        return {*self._outbox.judged, *self._arrivals.other_files}

    def _has_room(self) -> bool:
        return len(self._jobs) < MAX_HELD_FILES and self._held_bytes < MAX_HELD_BYTES

    def _pause(self) -> float:
        if self._jobs and self._jobs[0].outcome.done():
            return 0
        due = self._arrivals.next_due - time.monotonic() if self._has_room() else _IDLE_SECONDS
        return min(max(due, 0), _IDLE_SECONDS)

    def _take_in(self, pool: ThreadPoolExecutor) -> None:
        for _ in range(len(self._noticed)):
            self._arrivals.notice(self._noticed.popleft())
        if not self._has_room():
            return
        for snapshot in self._arrivals.take(_BATCH):
            if self._has_its_verdict(snapshot):
                self._arrivals.done(snapshot)
                continue
            judged = self._outbox.judged.get(snapshot.name)
            if judged and not (judged.is_unchanged_in(snapshot) or judged.goes_on_in(snapshot)):
                self._outbox.supersede(snapshot.name)
            outcome = pool.submit(self._judge, snapshot, not self._jobs)
            outcome.add_done_callback(lambda _: self._wake.set())
            self._jobs.append(_Job(snapshot, outcome))
            self._held_bytes += len(snapshot.data)
            if not self._has_room():
                return

    def _has_its_verdict(self, snapshot: Snapshot) -> bool:
        if snapshot.name not in self._outbox.judged or any(job.snapshot.name == snapshot.name for job in self._jobs):
            return False
        return self._outbox.is_known(snapshot)

    def _hand_on(self) -> bool:
        """Deliver the outcomes that are ready, and return whether that worked. If not, they wait."""
        ready = self._ready()
        outcomes = [job.outcome.result() for job in ready]
        try:
            self._outbox.reach(self._has_images())
            new = self._outbox.deliver([outcome for outcome in outcomes if outcome])
        except (OSError, sqlite3.Error, InputError, ServiceError) as error:
            self._outbox.close()
            self._report(f"Cannot write verdicts to {self._outbox.folder}: {str(error).rstrip('.')}. Waiting for it.")
            return False
        self._report(None)
        for job, outcome in zip(ready, outcomes, strict=True):
            self._finish(job.snapshot, is_stalled=outcome is None)
        for outcome in new:
            if outcome.snapshot.signature.is_coarse:
                self._arrivals.suspect(outcome.snapshot.name, _COARSE_SECONDS)
        return True

    def _has_images(self) -> bool:
        return bool(self._jobs) and place_of(self._inbox.folder / self._jobs[-1].snapshot.name) is not None

    def _ready(self) -> list[_Job]:
        """Return the first jobs that are done, as far as their names differ."""
        ready: dict[str, _Job] = {}
        for job in self._jobs:
            if not job.outcome.done() or job.snapshot.name in ready or len(ready) == _BATCH:
                break
            ready[job.snapshot.name] = job
        return list(ready.values())

    def _finish(self, snapshot: Snapshot, is_stalled: bool) -> None:
        self._jobs.popleft()
        self._held_bytes -= len(snapshot.data)
        if not is_stalled:
            self._arrivals.done(snapshot)
            return
        self._arrivals.stall(snapshot)
        self._outbox.supersede(snapshot.name)

    def _report(self, fault: str | None) -> None:
        if fault != self._fault:
            log.warning("%s", fault or f"Verdicts are being written to {self._outbox.folder} again.")
        self._fault = fault
