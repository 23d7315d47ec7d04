"""Simulated lines, drawn from measured images, and what the monitor makes of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.drift.measuring import CHANGES, Measured
from defectflow.monitoring.drift.baselines import Baseline
from defectflow.monitoring.drift.blocks import BLOCK, Blocks, Rows
from defectflow.monitoring.drift.indicators import INDICATORS, columns, part_values
from defectflow.monitoring.drift.spells import History, find_spells
from defectflow.recording.entries import Entry
from defectflow.results.drift import SignalName
from defectflow.runtime.measures import Floats
from defectflow.runtime.reference import Reference

MONTH = 30 * 24 * 200  # frames
WITHIN = 500  # parts
_DAY = 24 * 200
_DAYLIGHT = 0.04  # the share by which the light rises and falls in a day
_OF_PICTURES = {each.signal for each in INDICATORS.values() if each.source == "picture"}


class Line(NamedTuple):
    """How a simulated line draws its frames."""

    defect_factor: float = 0.1
    """Times the training set's share of defective parts."""
    run: int = 1
    """The mean number of frames that show the same part."""


class Simulator:
    """Draws lines from one model's measurements."""

    def __init__(self, measured: Measured, seed: int) -> None:
        self._measured = measured
        self._random = np.random.default_rng(seed)
        reference = measured.card.reference
        self._training = Baseline.of_training(Reference.from_json(reference)) if reference else None
        self._steady = np.array([self._values(copies) for copies in measured.steady])
        self._changed = {name: self._values(entries) for name, entries in measured.changed.items()}
        self._others = {name: self._values(entries) for name, entries in measured.others.items()}

    def alarms_in_a_month(self, line: Line) -> bool:
        """Tell whether a steady line alarms at any time. It is checked after every block, which is more than hourly."""
        frames = self._steady_frames(line, MONTH)
        frames[:, columns("brightness", "highlights")] += (
            _DAYLIGHT * np.sin(np.arange(MONTH) / _DAY * 2 * np.pi)[:, None]
        )
        return bool(self.history(frames).spells)

    def names_rightly(self, change: str, line: Line, before: int) -> bool:
        """Tell whether, `WITHIN` frames after a change, it alone of light, focus, framing and product is named."""
        wanted: SignalName = CHANGES[change][0] if change in CHANGES else "product"
        return self.after(change, line, before).lasting().keys() & _OF_PICTURES == {wanted}

    def after(self, change: str, line: Line, before: int, frames: int = WITHIN) -> History:
        """Run a line that changes after about `before` frames. `change` may also be another product's name."""
        steady = self._steady_frames(line, before + int(self._random.integers(BLOCK)) if before else 0)
        if change in CHANGES:
            changed = self._changed[change][self._images(line, frames)]
        else:
            other = self._others[change]
            changed = other[self._in_runs(self._random.integers(len(other), size=frames), line)]
        return self.history(np.concatenate([steady, changed]))

    def history(self, values: Floats) -> History:
        numbers = np.arange(len(values) // BLOCK * BLOCK)
        rows = Rows(numbers, numbers.astype(float), np.zeros_like(numbers), values[: len(numbers)])
        return find_spells(Blocks.of(rows), self._training)

    def _steady_frames(self, line: Line, count: int) -> Floats:
        copies = self._random.integers(self._steady.shape[1] if line.run > 1 else 1, size=count)
        return np.asarray(self._steady[self._images(line, count), copies])

    def _images(self, line: Line, count: int) -> NDArray[np.intp]:
        is_defective = np.array(self._measured.is_defective)
        share = 1 if is_defective.all() else line.defect_factor * self._measured.training_share
        chances = np.where(is_defective, share / is_defective.sum(), (1 - share) / max((~is_defective).sum(), 1))
        return self._in_runs(self._random.choice(len(chances), count, p=chances / chances.sum()), line)

    def _in_runs(self, images: NDArray[np.intp], line: Line) -> NDArray[np.intp]:
        is_new = self._random.random(len(images)) < 1 / line.run
        return np.asarray(images[np.maximum.accumulate(np.arange(len(images)) * is_new)])

    def _values(self, entries: Sequence[Entry]) -> Floats:
        _, _, scores, novelties, looks = zip(*(entry.readings for entry in entries), strict=True)
        verdicts = np.array([entry.result["verdict"] for entry in entries])
        thresholds = np.full(len(entries), self._measured.card.threshold)
        return part_values(looks, verdicts, np.array(scores, float), thresholds, np.array(novelties, float))
