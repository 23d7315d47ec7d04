"""A model's figures on one set of images. What cannot be measured is None."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import HIT, IOUS, MISS, Matches
from defectflow.evaluation.precision import average_precision
from defectflow.evaluation.rates import Rate, rate
from defectflow.results.gate import TestFigures
from defectflow.runtime.detections import MIN_SCORE

AP75 = 5


@dataclass(frozen=True)
class Counts:
    """Boxes at the model's threshold and IoU 0.5."""

    tp: int
    fp: int
    fn: int
    iou_sum: float = 0.0

    @property
    def precision(self) -> float | None:
        return _ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float | None:
        return _ratio(self.tp, self.tp + self.fn)

    @property
    def f1(self) -> float | None:
        return _ratio(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def mean_iou(self) -> float | None:
        return _ratio(self.iou_sum, self.tp)


class Metrics:
    """A model's figures, each computed when first asked for. If it failed on an image, the headlines are NaN."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.labelled = {name: m for name, m in evidence.matches.items() if m.truths.any()}
        self.failures = int(evidence.failed.sum())

    def ap(self, level: int = 0) -> dict[str, float]:
        """Return the AP of each labelled class, at the IoU `IOUS[level]`."""
        return {name: float(average_precision(matches, level)[0]) for name, matches in self.labelled.items()}

    def mean_ap(self, *levels: int) -> float | None:
        values = [value for level in levels for value in self.ap(level).values()]
        return self._unless_failed(_ratio(sum(values), len(values)))

    @cached_property
    def map50(self) -> float | None:
        return self.mean_ap(0)

    @cached_property
    def map50_95(self) -> float | None:
        return self.mean_ap(*range(len(IOUS)))

    @cached_property
    def mistakes(self) -> Rate | None:
        """Among the images that the model decided itself."""
        return rate(~self.evidence.right, ~self.evidence.reviewed, self.evidence.group)

    @cached_property
    def review(self) -> Rate | None:
        """The share of images that go to a person. None unless the model or the specification has a review."""
        evidence = self.evidence
        is_asked_for = bool(evidence.rules.review_share or evidence.card.rules.review_share)
        return rate(evidence.reviewed, np.full(len(evidence), is_asked_for), evidence.group)

    @cached_property
    def auroc(self) -> float | None:
        """The chance that a defective image scores higher than a good one. Each score is taken over its threshold."""
        evidence = self.evidence
        scores = np.maximum(evidence.top_score / max(evidence.card.threshold, MIN_SCORE), evidence.top_ratio)
        scores[evidence.called("ERROR") & (scores == 0)] = np.inf  # a refused frame without a score is stopped anyway
        bad = scores[evidence.defective]
        good = np.sort(scores[~evidence.defective])
        twice_the_wins = np.searchsorted(good, bad, "left") + np.searchsorted(good, bad, "right")
        return self._unless_failed(_ratio(int(twice_the_wins.sum()), 2 * len(bad) * len(good)))

    @cached_property
    def escapes(self) -> Rate | None:
        return rate(self.evidence.escaped, self.evidence.defective, self.evidence.group)

    @cached_property
    def overkill(self) -> Rate | None:
        return rate(self.evidence.overkilled, ~self.evidence.defective, self.evidence.group)

    @cached_property
    def misses(self) -> dict[str, Rate | None]:
        """The miss rate of each defect class: the images on which no detection at the threshold touches it."""
        threshold = self.evidence.card.review_from or self.evidence.card.threshold
        group = self.evidence.group
        return {
            name: rate((scores < threshold) | (scores == 0), ~np.isnan(scores), group)
            for name, scores in self.evidence.touch_score.items()
        }

    def counts(self, name: str | None = None) -> Counts:
        """Count the true, false and missed boxes of one class, or of all."""
        card = self.evidence.card
        chosen = {label: m for label, m in self.evidence.matches.items() if name in (None, label)}
        tp, fp, truths, iou = sum((_tally(m, card.threshold_of(label)) for label, m in chosen.items()), np.zeros(4))
        return Counts(int(tp), int(fp), int(truths - tp), float(iou))

    def headlines(self) -> dict[str, float | None]:
        return {
            "map50": self.map50,
            "map50_95": self.map50_95,
            "accuracy": self._unless_failed(1 - self.mistakes.value if self.mistakes else None),
            "escape_rate": self._unless_failed(self.escapes.value if self.escapes else None),
            "overkill_rate": self._unless_failed(self.overkill.value if self.overkill else None),
        }

    def figures(self) -> TestFigures:
        """Return the figures that a result gives. Those that are not numbers become None."""
        scalars = self.headlines() | {"auroc": self.auroc, "review_rate": self.review.value if self.review else None}
        numbers = {key: None if value is None or math.isnan(value) else value for key, value in scalars.items()}
        misses = {name: each.value if each else None for name, each in self.misses.items()}
        return TestFigures(**numbers, images=len(self.evidence), ap50=self.ap(), miss_rate=misses)

    def _unless_failed(self, value: float | None) -> float | None:
        return math.nan if self.failures else value


def _tally(matches: Matches, threshold: float) -> np.ndarray:
    confident = matches.score.astype(np.float64) >= threshold
    hits, misses = (confident & (matches.result[:, 0] == result) for result in (HIT, MISS))
    return np.array([hits.sum(), misses.sum(), matches.truths.sum(), matches.iou[hits].sum()])


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
