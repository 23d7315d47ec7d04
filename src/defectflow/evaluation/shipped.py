"""Testing a model folder with the runtime that is inside it, so that the figures are those of the line."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from defectflow.data.examples import Example
from defectflow.data.formats.entry import fold
from defectflow.evaluation.latency import latency
from defectflow.evaluation.predictions import Predictions, signals_of
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.card import NETWORK_FILE
from defectflow.runtime.detections import MIN_SCORE
from defectflow.runtime.images import ImageSource
from defectflow.runtime.loader import load_runtime


class ShippedModel:
    """A model folder, run by its own code. Its classes take the spelling of the `names` that they match."""

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self._folder = folder
        self._runtime = load_runtime(folder)
        self._inspector = self._runtime.Inspector.load(folder, threads=1)
        card = Card.load(folder)
        spelling = {fold(name): name for name in names}
        self._names = {name: spelling.get(fold(name), name) for name in (*card.classes, *card.good_classes)}
        self.card = replace(card, classes=self._respelt(card.classes), good_classes=self._respelt(card.good_classes))

    def predict(self, examples: Sequence[Example]) -> Predictions:
        """Inspect each image as it is."""
        inspections = inspect_each(self.inspect, [example.path for example in examples])
        return Predictions(self.card, [example.file for example in examples], list(inspections))

    def predict_measured(self, examples: Sequence[Example]) -> Predictions:
        """Inspect each image, and measure the model's size and its latency on all cores."""
        predictions = self.predict(examples)
        timing = latency(self._runtime.Inspector.load(self._folder), examples)
        return replace(predictions, latency_ms=timing, megabytes=(self._folder / NETWORK_FILE).stat().st_size / 1e6)

    def _respelt(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._names[name] for name in names)

    def inspect(self, image: ImageSource) -> Inspection:
        """Return its answer in today's types, with detections down to the lowest score. The verdict stays as it is."""
        answer: Any = self._inspector.inspect(image, channels="rgb", min_score=MIN_SCORE)
        classes = np.array(self._respelt(answer.detections.classes.tolist()), str)
        found = Detections(answer.detections.boxes, answer.detections.scores, classes)
        own_signals = getattr(answer, "signals", None)  # the runtime of format 1 has none
        frame_fault = own_signals.frame_fault if own_signals else None
        return Inspection(
            answer.verdict, found, answer.error, signals_of(answer.verdict, found, frame_fault, self.card)
        )
