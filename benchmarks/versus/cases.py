"""The datasets and time budgets that are compared."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.commands import defectflow, overrides
from defectflow.data.dataset import Dataset
from defectflow.files import write_atomically
from defectflow.results import JsonObject


@dataclass(frozen=True)
class Case:
    minutes: tuple[float, ...]
    """Our budgets, a row for each."""
    peer_size: int
    peer_budget: dict[str, float]
    """Its `epochs`, or its `time` in hours."""
    settings: tuple[str, ...] = ()
    """What the data needs before it can be read. Nothing about training."""


# On welds and tile, the peer's usual 640 px would leave it only a few epochs, and a lower mAP.
CASES = {
    "neu-det": Case((0.32, 10), 224, {"epochs": 30}),
    "deeppcb": Case((15,), 640, {"time": 0.25}),
    "weld-seams": Case((5,), 320, {"time": 0.25}, ("data.good_classes=good",)),
    "magnetic-tile": Case((5,), 320, {"time": 0.25}, ("data.unlabelled=good",)),
    "aluminum-sheet": Case((5,), 640, {"time": 0.25}),
}
BRIEF_PEER = {"epochs": 1, "fraction": 0.05}
"""Enough training to give the peer's network its shape, which is all that its latency depends on."""


@dataclass(frozen=True)
class Bench:
    """A case with its data, and the folder in which its work and results are kept."""

    case: Case
    source: Path
    folder: Path

    @cached_property
    def dataset(self) -> Dataset:
        """Cleaned and split as `run` does it in a new project, for both tools."""
        path = self.folder / "dataset.json"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            defectflow(self.folder, "convert", self.source, path, *overrides(*self.case.settings))
        return Dataset.load(path, self.source)

    def kept(self, name: str, measure: Callable[[], JsonObject]) -> JsonObject:
        """Measured once, so that an interrupted benchmark goes on where it was."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_atomically(path, json.dumps(measure(), indent=2))
        result: JsonObject = json.loads(path.read_bytes())
        return result
