"""Testing a model folder with the runtime that is inside it, so that the figures are those of the line."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from defectflow.data.examples import Example
from defectflow.data.formats.entry import fold
from defectflow.data.renaming import Renaming
from defectflow.evaluation.evidence import nameless_classes
from defectflow.evaluation.latency import latency
from defectflow.evaluation.predictions import Predictions, as_given
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.detections import MIN_SCORE, Candidates, suppress
from defectflow.runtime.images import ImageSource
from defectflow.runtime.loader import load_runtime


class ShippedModel:
    """A model folder, run by its own code unless another `runtime` is given.

    Its classes go through `renaming`, and take the spelling of the `names` that they match. One that is ignored today
    is no defect in its detections, though its verdicts stay as they are.
    """

    def __init__(
        self, folder: Path, names: Collection[str], renaming: Renaming | None = None, runtime: ModuleType | None = None
    ) -> None:
        self._folder = folder
        self._runtime = runtime or load_runtime(folder)
        self._inspector = self._runtime.Inspector.load(folder, threads=1)
        card = Card.load(folder)
        known = (*card.classes, *card.good_classes)
        keeps_name = known if card.class_agnostic else nameless_classes(card)
        renamed = {name: renaming.of_model(name) if renaming and name not in keeps_name else name for name in known}
        spelling = {fold(name): name for name in names}
        self._names = {name: spelling.get(fold(new), new) for name, new in renamed.items() if new}
        self._names |= {name: name for name in keeps_name}
        ignored = [name for name, new in renamed.items() if new is None]
        self.card = replace(
            card,
            classes=tuple(dict.fromkeys(self._respelt(card.classes))),
            good_classes=tuple(dict.fromkeys(self._respelt([*card.good_classes, *ignored]))),
            rules=replace(
                card.rules,
                min_size=least_sizes(card, self._names),
                thresholds=self._by_new_name(card.rules.thresholds),
                required=self._respelt(card.rules.required),
            ),
        )
        self._merges = len(self.card.classes) < len(card.classes)

    def predict(self, examples: Sequence[Example]) -> Predictions:
        """Inspect each image as it is."""
        inspections = inspect_each(self.inspect, [example.path for example in examples])
        return Predictions(self.card, [example.file for example in examples], list(inspections))

    def predict_measured(self, examples: Sequence[Example]) -> Predictions:
        """Inspect each image, and measure the model's size and its latency on all cores."""
        predictions = self.predict(examples)
        timing = latency(self._runtime.Inspector.load(self._folder), examples)
        size = sum(network.stat().st_size for network in self._folder.glob("*.onnx"))
        return replace(predictions, latency_ms=timing, megabytes=size / 1e6)

    def inspect(self, image: ImageSource) -> Inspection:
        """Return its answer in today's types, with detections down to the lowest score. The verdict stays as it is."""
        answer: Any = self._inspector.inspect(image, channels="rgb", min_score=MIN_SCORE)
        classes = np.array(self._respelt(answer.detections.classes.tolist()), str)
        found = Detections(answer.detections.boxes, answer.detections.scores, classes)
        signals = getattr(answer, "signals", None)  # the runtime of format 1 has none
        frame = getattr(signals, "frame", None)
        fault = getattr(signals, "frame_fault", None)
        restored = as_given(answer.verdict, self._merged(found) if self._merges else found, self.card, frame, fault)
        return replace(restored, error=answer.error)

    def _merged(self, found: Detections) -> Detections:
        """One defect may have been found under two names that are one class now."""
        scores = found.scores[:, None] * (found.classes[:, None] == self.card.classes)
        extent = float(found.boxes.max(initial=1))
        return suppress(Candidates(found.boxes, scores, extent), replace(self.card, nms="hard", voting=False))

    def _respelt(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._names.get(name, name) for name in names)

    def _by_new_name(self, values: dict[str, float]) -> dict[str, float]:
        return dict(zip(self._respelt(list(values)), values.values(), strict=True))


def least_sizes(card: Card, new_names: Mapping[str, str]) -> dict[str, float]:
    """Return a card's size rule under new class names. Merged classes get the strictest of their sizes."""
    sizes: dict[str, float] = {}
    for old in (*card.classes, *card.rules.min_size):
        new = new_names.get(old, old)
        sizes[new] = min(sizes.get(new, math.inf), card.rules.min_size.get(old, 0))
    return {name: size for name, size in sizes.items() if size}
