"""Testing a model folder with the runtime that is inside it, so that the figures are those of the line."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from defectflow.data.formats.entry import fold
from defectflow.data.parts import Part
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.robustness import CONDITIONS, disturbed
from defectflow.evaluation.trial import Figures, Trial, affordable, latency, signals_of
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.card import NETWORK_FILE
from defectflow.runtime.detections import MIN_SCORE
from defectflow.runtime.images import ImageSource, read_image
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

    def trial(self, parts: Sequence[Part]) -> Trial:
        """Inspect each image as it is."""
        inspections = inspect_each(self._inspect, [part.path for part in parts])
        return Trial(self.card, [part.file for part in parts], list(inspections))

    def full_trial(
        self, parts: Sequence[Part], good_classes: Collection[str], reference: Card, thorough: bool
    ) -> Trial:
        """Measure size, latency and robustness too: on a sample of the images, or on all if `thorough`.

        The card `reference` makes the disturbances alike for two models.
        """
        trial = self.trial(parts)
        chosen = range(len(parts)) if thorough else affordable(parts)
        sample = [parts[row] for row in chosen]

        def under_each(part: Part) -> list[Inspection]:
            image = read_image(part.path)
            return [self._inspect(disturbed(image, part, condition, reference)) for condition in CONDITIONS]

        def figures(inspections: Sequence[Inspection]) -> Figures:
            return Metrics(Evidence.gather(sample, good_classes, self.card, inspections)).headlines()

        by_condition = zip(*inspect_each(under_each, sample), strict=True)
        robustness = {"clean": figures([trial.inspections[row] for row in chosen])}
        robustness |= zip(CONDITIONS, map(figures, by_condition), strict=True)
        return replace(
            trial,
            robustness=robustness,
            sample=len(sample),
            latency_ms=latency(self._runtime.Inspector.load(self._folder), parts),
            megabytes=(self._folder / NETWORK_FILE).stat().st_size / 1e6,
        )

    def _respelt(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._names[name] for name in names)

    def _inspect(self, image: ImageSource) -> Inspection:
        """Its answer in today's types. The verdict is taken as it is."""
        answer: Any = self._inspector.inspect(image, channels="rgb", min_score=MIN_SCORE)
        classes = np.array(self._respelt(answer.detections.classes.tolist()), str)
        found = Detections(answer.detections.boxes, answer.detections.scores, classes)
        own_signals = getattr(answer, "signals", None)  # the runtime of format 1 has none
        frame_fault = own_signals.frame_fault if own_signals else None
        return Inspection(
            answer.verdict, found, answer.error, signals_of(answer.verdict, found, frame_fault, self.card)
        )
