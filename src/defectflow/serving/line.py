"""The line as the server sees it: each part is judged, and then counted, shown and recorded."""

import asyncio
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from fastapi import Request
from starlette.exceptions import HTTPException

from defectflow.recording.entries import Entry, Origin
from defectflow.recording.recorder import Recorder
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.batch import WORKERS
from defectflow.runtime.records import InspectionRecord
from defectflow.serving.board import Board
from defectflow.serving.memory import inspect_within_memory
from defectflow.serving.metrics import Metrics
from defectflow.serving.parts import Part
from defectflow.serving.shifts import ShiftCounter, Shifts
from defectflow.serving.uploads import Load, named, read_upload
from defectflow.serving.watching import Identity, ModelWatcher


class Judged(NamedTuple):
    """What a request is answered from."""

    part: Part
    result: InspectionRecord
    """With the detections that the client asked for."""
    identity: Identity


class Line:
    """Takes the parts of all clients. Only the event loop's thread uses it."""

    def __init__(self, watcher: ModelWatcher, shifts: Shifts, recorder: Recorder | None, port: int = 0) -> None:
        """The `port` tells this server's rows from those of other programs that share the record."""
        self._key_prefix = f"{port}:"
        self.watcher = watcher
        self.recorder = recorder
        self.board = Board()
        self.counter = ShiftCounter(shifts, time.time())
        self._load = Load()
        self._pool = ThreadPoolExecutor(WORKERS)
        self.metrics = Metrics(watcher, self._load, recorder)
        if recorder:
            threading.Thread(target=self.counter.recall, args=[recorder.folder, self._key_prefix], daemon=True).start()

    async def judge(self, request: Request, min_score: float | None = None, station: str | None = None) -> Judged:
        """Judge a request's image. If that fails, its part is an ERROR, so that no earlier OK stands for it."""
        origin = Origin(station=station)
        try:
            origin = named(origin, request.query_params)
            with self._load.request() as hold:
                origin, image = await read_upload(request, origin, hold)
                model = self.watcher.model
                inspector = model.alone if self._load.requests == 1 else model.beside_others
                start = time.perf_counter()
                job = self._pool.submit(inspect_within_memory, inspector, image, min_score, self.recorder is not None)
                inspection = await asyncio.wrap_future(job)
        except HTTPException as refusal:
            self.refuse(origin, refusal.status_code, refusal.detail)
            raise
        except Exception as error:
            self._note_unjudged(origin, f"the server failed with {type(error).__name__}; its log says why")
            raise
        part = self._note(origin, inspection, inspector.card, image, time.perf_counter() - start)
        return Judged(part, part.result if min_score is None else inspection.record(), model.identity)

    def refuse(self, origin: Origin, status: int, cause: str) -> None:
        """Count a request that is refused, and its part as an ERROR."""
        self.metrics.count_refusal(status)
        self._note_unjudged(origin, f"the request was refused: {cause}")

    def _note_unjudged(self, origin: Origin, cause: str) -> None:
        self._note(origin, Inspection("ERROR", Detections.none(), cause), self.watcher.model.alone.card, None, None)

    def _note(
        self, origin: Origin, inspection: Inspection, card: Card, image: bytes | None, seconds: float | None
    ) -> Part:
        now = time.time()
        key = f"{self._key_prefix}{now:.0f}:{secrets.token_hex(8)}"  # rising keys are cheap to index
        origin = replace(origin, time=now, key=key)
        if self.recorder:
            entry = Entry.of(inspection, card, image, seconds or 0, origin)
            self.recorder.add_entry(entry)
            result = entry.result
        else:
            result = inspection.listed_by_default().record()
        part = Part(origin, card, result, inspection.frame)
        self.board.add(part, image)
        self.counter.at(origin.time).counts[part.verdict] += 1
        self.metrics.count(part, seconds)
        return part
