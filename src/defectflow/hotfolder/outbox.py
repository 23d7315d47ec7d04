"""Handing each verdict on exactly once, wherever the program is killed.

A verdict is drafted, then entered in the ledger, and then renamed and recorded. The entry is the decision: after a
restart, a draft without one is deleted and its image judged again, and all that the ledger owes is made up for.
"""

import hashlib
import logging
import sqlite3
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from defectflow.hotfolder.inbox import Inbox, place_of
from defectflow.hotfolder.judging import Outcome
from defectflow.hotfolder.ledger import LEDGER_FILE, Ledger, Owed
from defectflow.hotfolder.snapshots import Judged, Snapshot
from defectflow.hotfolder.verdict_files import VerdictFiles
from defectflow.recording.entries import Entry
from defectflow.recording.recorder import Recorder
from defectflow.runtime.images import ImageError, read_bytes

log = logging.getLogger("defectflow.hotfolder")


class Outbox:
    """The verdict files, the record and the ledger, kept in step. After any error, `close` it and call `reach`."""

    def __init__(self, inbox: Inbox, folder: Path) -> None:
        self.folder = folder
        self.recorder: Recorder | None = None
        self._inbox = inbox
        self._files = VerdictFiles(folder)
        self._changes: dict[str, Judged | None] = {}
        self._unrenamed: list[Owed] = []
        self._unrecorded: set[str] = set()
        self._recorded: deque[str] = deque()
        self._paid: set[str] = set()
        self._blocked: set[str] = set()
        self._files.state.mkdir(parents=True, exist_ok=True)
        self._is_in_inbox = inbox.holds(folder)
        self._device = folder.stat().st_dev
        self._ledger: Ledger | None = Ledger(self._files.state)
        self.judged = self._ledger.files()
        """The last file that was judged under each name."""
        self._has_caught_up = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, sqlite3.Error):  # the next start makes up for it
            if self._is_open():
                self._commit({}, [])
        self.close()

    def close(self) -> None:
        if self._ledger:
            with suppress(OSError, sqlite3.Error):
                self._ledger.close()
        self._ledger = None
        self._has_caught_up = False

    def reach(self, has_images: bool) -> None:
        """Make sure that the ledger is open, or raise. Only for images that exist is a missing one made anew."""
        if self._ledger is None or not self._is_open():
            self.close()
            self._ledger = self._reopen(has_images)
        if not self._has_caught_up:
            self._catch_up(self._ledger)
            self._has_caught_up = True

    def was_recorded(self, entries: Sequence[Entry]) -> None:
        """Take note of the entries that the record has stored. Any thread may call it."""
        self._recorded.extend(entry.origin.key for entry in entries if entry.origin.key)

    def is_known(self, snapshot: Snapshot) -> bool:
        """Tell whether a snapshot is of a file that has its verdict, and if so, remember its new signature."""
        judged = self.judged.get(snapshot.name)
        if judged is None or not judged.is_unchanged_in(snapshot):
            return False
        self._remember(snapshot.name, judged._replace(signature=snapshot.signature))
        return True

    def forget(self, name: str) -> None:
        """Forget a file that has gone, unless its whole share has."""
        if name in self.judged and self._inbox.is_present(name.rpartition("/")[0]) and self._is_open():
            self._drop(name)

    def supersede(self, name: str) -> None:
        """Note that another part is being written under a name. The old verdict must not pass for the new one's."""
        if self._is_open():  # or else the verdicts may be those of another ledger
            if name in self.judged:
                self._drop(name)
            with suppress(OSError):  # it is tried again with the new verdict
                self._files.retire(name)

    def deliver(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Hand on outcomes with different names, and whatever is still owed. Return those that were new."""
        new = [outcome for outcome in outcomes if not self._is_repeated(outcome)]
        judged = {o.snapshot.name: Judged.of(o.snapshot, o.verdict) for o in new}
        owed = [Owed(o.key, o.snapshot.name, o.snapshot.digest, o.entry) for o in new]
        for outcome in new:
            self._files.draft(outcome.key, outcome.text)
        if owed or self._changes:
            self._commit(judged, owed)
        self._pay(owed)
        return new

    def _is_open(self) -> bool:
        return self._ledger is not None and self._ledger.is_in_place()

    def _commit(self, judged: dict[str, Judged], owed: Sequence[Owed]) -> None:
        """Enter new verdicts in the ledger, and strike out those whose file and row are in place."""
        if self._ledger is None:
            raise OSError("the ledger is not open")
        while self._recorded:
            key = self._recorded.popleft()
            self._unrecorded.discard(key)
            self._paid.add(key)
        paid = self._paid - {each.key for each in self._unrenamed}
        self._ledger.commit(self._changes | judged, owed, paid)
        self._changes.clear()
        self._paid -= paid
        self.judged |= judged

    def _is_repeated(self, outcome: Outcome) -> bool:
        snapshot = outcome.snapshot
        judged = self.judged.get(snapshot.name)
        if judged and judged.verdict == outcome.verdict and judged.goes_on_in(snapshot):
            self._remember(snapshot.name, Judged.of(snapshot, outcome.verdict))
        return self.is_known(snapshot)

    def _remember(self, name: str, judged: Judged) -> None:
        self.judged[name] = judged
        self._changes[name] = judged

    def _drop(self, name: str) -> None:
        del self.judged[name]
        self._changes[name] = None

    def _pay(self, owed: Sequence[Owed]) -> None:
        self._unrenamed += owed
        self._rename()
        for each in owed:
            if each.entry is None:
                self._paid.add(each.key)
            elif self.recorder and each.key not in self._unrecorded:
                self._unrecorded.add(each.key)
                self.recorder.add_entry(self._with_image(each, each.entry))

    def _rename(self) -> None:
        """Rename the drafts. One that is blocked, as by a reader of the old file, holds up only its own name."""
        waiting = self._unrenamed
        self._unrenamed = []
        blocked = set()
        for each in waiting:
            try:
                if each.name not in blocked:
                    self._files.hand_on(each.key, each.name)
                    continue
            except OSError as error:
                if each.name not in self._blocked:
                    log.warning("Cannot write the verdict on %s: %s. Trying on.", each.name, error.strerror)
                blocked.add(each.name)
            self._unrenamed.append(each)
        self._blocked = blocked

    def _with_image(self, owed: Owed, entry: Entry) -> Entry:
        """An entry from the ledger has no image. The inbox may still have it."""
        if entry.image is None:
            with suppress(ImageError):
                image = read_bytes(self._inbox.folder / owed.name)
                if hashlib.sha256(image).hexdigest() == owed.digest:
                    return replace(entry, image=image)
        return entry

    def _reopen(self, has_images: bool) -> Ledger:
        is_new = not (self._files.state / LEDGER_FILE).exists()
        if is_new:
            place = place_of(self._files.folder) or place_of(self._files.folder.parent)
            if not (has_images and place and (self._is_in_inbox or place.device == self._device)):
                raise FileNotFoundError("it is away")
            self._files.folder.mkdir(exist_ok=True)
            self._files.state.mkdir(exist_ok=True)
        self._ledger = Ledger(self._files.state)
        if is_new:  # somebody emptied the folder, which does not make the judged images new
            self._ledger.commit(self.judged, [], [])
        self.judged = self._ledger.files()
        self._changes.clear()
        return self._ledger

    def _catch_up(self, ledger: Ledger) -> None:
        owed = ledger.owed()
        self._files.delete_drafts(but={each.key for each in owed})
        self._unrenamed = []
        self._pay(owed)
