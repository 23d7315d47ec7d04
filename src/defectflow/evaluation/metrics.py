"""A model's figures on one set of images. What cannot be measured is None."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import HIT, IOUS, MISS, Matches
from defectflow.evaluation.precision import average_precision
from defectflow.evaluation.rates import Rate, rate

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
        return rate(~self.evidence.right, np.ones(len(self.evidence), bool), self.evidence.group)

    @cached_property
    def escapes(self) -> Rate | None:
        return rate(self.evidence.escaped, self.evidence.defective, self.evidence.group)

    @cached_property
    def overkill(self) -> Rate | None:
        return rate(self.evidence.overkilled, ~self.evidence.defective, self.evidence.group)

    @cached_property
    def misses(self) -> dict[str, Rate | None]:
        """The miss rate of each defect class: the images on which no detection at the threshold touches it."""
        threshold = self.evidence.card.threshold
        group = self.evidence.group
        return {
            name: rate((scores < threshold) | (scores == 0), ~np.isnan(scores), group)
            for name, scores in self.evidence.touch_score.items()
        }

    def counts(self, name: str | None = None) -> Counts:
        """Count the true, false and missed boxes of one class, or of all."""
        chosen = [m for label, m in self.evidence.matches.items() if name in (None, label)]
        tp, fp, truths, iou = sum((_tally(m, self.evidence.card.threshold) for m in chosen), np.zeros(4))
        return Counts(int(tp), int(fp), int(truths - tp), float(iou))

    def headlines(self) -> dict[str, float | None]:
        return {
            "map50": self.map50,
            "map50_95": self.map50_95,
            "accuracy": self._unless_failed(1 - self.mistakes.value if self.mistakes else None),
            "escape_rate": self._unless_failed(self.escapes.value if self.escapes else None),
            "overkill_rate": self._unless_failed(self.overkill.value if self.overkill else None),
        }

    def _unless_failed(self, value: float | None) -> float | None:
        return math.nan if self.failures else value


def _tally(matches: Matches, threshold: float) -> np.ndarray:
    confident = matches.score.astype(np.float64) >= threshold
    hits, misses = (confident & (matches.result[:, 0] == result) for result in (HIT, MISS))
    return np.array([hits.sum(), misses.sum(), matches.truths.sum(), matches.iou[hits].sum()])


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
