"""From a snapshot to its verdict file's text and its entry for the record."""

import json
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from defectflow.hotfolder.snapshots import Snapshot
from defectflow.recording.entries import Entry, Origin, local_time
from defectflow.runtime import Detections, Inspection, Inspector
from defectflow.runtime.records import Verdict
from defectflow.serving.memory import inspect_within_memory
from defectflow.serving.watching import ModelWatcher


@dataclass(frozen=True)
class Outcome:
    """The verdict on a snapshot, ready to be handed on."""

    snapshot: Snapshot
    key: str
    verdict: Verdict
    text: str
    entry: Entry | None


@dataclass(frozen=True)
class Judge:
    """Judges snapshots, on any thread, with the newest model."""

    watcher: ModelWatcher
    inbox: Path
    is_recorded: bool = False
    station: str | None = None
    min_score: float | None = None

    def __call__(self, snapshot: Snapshot, is_alone: bool) -> Outcome | None:
        """Return the outcome, or None if the image cannot be decoded and may not be complete yet."""
        model = self.watcher.model
        inspector = model.alone if is_alone else model.beside_others
        start = time.perf_counter()
        inspection = self._inspect(inspector, snapshot)
        seconds = time.perf_counter() - start
        if inspection.signals is None and not snapshot.is_final:
            return None
        key = uuid.uuid4().hex
        origin = Origin(str(self.inbox / snapshot.name), station=self.station, key=key)
        about = {"time": local_time(origin.time), "image_sha256": snapshot.digest}
        text = json.dumps({"file": origin.file, **inspection.record(), **model.identity, **about}) + "\n"
        entry = Entry.of(inspection, inspector.card, snapshot.data, seconds, origin) if self.is_recorded else None
        return Outcome(snapshot, key, inspection.verdict, text, entry)

    def _inspect(self, inspector: Inspector, snapshot: Snapshot) -> Inspection:
        if snapshot.error:
            return Inspection("ERROR", Detections.none(), snapshot.error)
        try:
            return inspect_within_memory(inspector, snapshot.data, self.min_score, for_record=self.is_recorded)
        except Exception as error:  # or this one image would stop the line again at every start
            return Inspection("ERROR", Detections.none(), f"the program failed on it: {error!r}")
