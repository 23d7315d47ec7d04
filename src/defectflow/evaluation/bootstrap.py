"""The paired bootstrap: both models are scored on the same resamples of the test's groups."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.precision import average_precision, class_mean
from defectflow.evaluation.rates import CONFIDENCE

RESAMPLES = 1000
_BLOCK = 100  # resamples at a time, which keeps the arrays in the CPU's cache


@dataclass(frozen=True)
class Estimate:
    """A figure and its values in the resamples. Subtracting two keeps the pairing."""

    value: float
    resampled: NDArray[Any]
    groups: int
    """How many groups the figure rests on."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resampled - other.resampled, self.groups)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.resampled, self.groups)

    @property
    def lower(self) -> float:
        return self._lower(CONFIDENCE)

    @property
    def interval(self) -> tuple[float, float]:
        """Two-sided."""
        return self._lower((1 + CONFIDENCE) / 2), -(-self)._lower((1 + CONFIDENCE) / 2)

    def _lower(self, confidence: float) -> float:
        """The more cautious of the percentile bound and Student's. Percentiles alone are bold on small tests."""
        if self.groups < 2:
            return -math.inf
        percentile = np.quantile(self._known, 1 - confidence)
        return float(min(percentile, self.value - stdtrit(self.groups - 1, confidence) * self._known.std()))

    @property
    def upper(self) -> float:
        return -(-self).lower

    def chance_above(self, limit: float) -> float:
        """The p-value against "the true figure is at least `limit`", by the same two methods."""
        if self.groups < 2 or self.value >= limit:
            return 1.0
        student = stdtr(self.groups - 1, (self.value - limit) / max(self._known.std(), 1e-12))
        return float(max(np.mean(self._known >= limit), student))

    @property
    def _known(self) -> NDArray[Any]:
        return np.extract(~np.isnan(self.resampled), self.resampled)


@dataclass(frozen=True)
class Estimates:
    map50: Estimate
    ap: dict[str, Estimate]
    escapes: Estimate
    cost: Estimate


def resample(group: NDArray[np.intp]) -> NDArray[np.float32]:
    """How often each image occurs [images, RESAMPLES]. The seed is fixed, so a decision can be repeated."""
    _, index = np.unique(group, return_inverse=True)
    count = index.max() + 1
    draws = np.random.default_rng(0).integers(count, size=(count, RESAMPLES)) * RESAMPLES + np.arange(RESAMPLES)
    return np.bincount(draws.ravel(), minlength=count * RESAMPLES).reshape(count, -1).astype(np.float32)[index]


def precisions(
    evidence: Evidence, weights: NDArray[np.float32], level: int = 0
) -> tuple[Estimate, dict[str, Estimate]]:
    """mAP, and each class's AP, at the IoU `IOUS[level]`."""
    blocks = [np.ascontiguousarray(weights[:, start : start + _BLOCK]) for start in range(0, RESAMPLES, _BLOCK)]
    ap = {
        name: Estimate(
            float(average_precision(matches, level)[0]),
            np.concatenate([average_precision(matches, level, block) for block in blocks]),
            evidence.groups(matches.truths > 0),
        )
        for name, matches in evidence.matches.items()
        if matches.truths.any()
    }
    boxed = sum((matches.truths for matches in evidence.matches.values()), np.zeros(len(evidence))) > 0
    mean = Estimate(
        float(class_mean(np.array([each.value for each in ap.values()]))),
        class_mean(np.reshape([each.resampled for each in ap.values()], (-1, RESAMPLES))),
        evidence.groups(boxed),
    )
    return mean, ap


def estimate(evidence: Evidence, weights: NDArray[np.float32], escape_cost: float) -> Estimates:
    (map50, ap), defective = precisions(evidence, weights), evidence.defective
    escapes = group_rate(evidence, evidence.escaped, defective, weights)
    overkill = group_rate(evidence, evidence.overkilled, ~defective, weights)
    cost = Estimate(
        escape_cost * escapes.value + overkill.value,
        escape_cost * escapes.resampled + overkill.resampled,
        escapes.groups + overkill.groups,
    )
    return Estimates(map50, ap, escapes, cost)


def group_rate(
    evidence: Evidence, wrong: NDArray[np.bool_], among: NDArray[np.bool_], weights: NDArray[np.float32]
) -> Estimate:
    """Each group counts once. A rate with nothing to measure adds no cost to either model."""
    share = among / np.bincount(evidence.group, among).clip(min=1)[evidence.group]
    errors, total = np.stack([share * wrong, share]).astype(np.float32) @ weights
    value = float(share @ wrong / max(share.sum(), 1))
    return Estimate(value, errors / np.maximum(total, 1), evidence.groups(among))


def holm(chances: dict[str, float]) -> list[str]:
    """The findings that stay significant under Holm's correction."""
    significant = []
    for rank, name in enumerate(sorted(chances, key=chances.__getitem__)):
        if chances[name] > (1 - CONFIDENCE) / (len(chances) - rank):
            break
        significant.append(name)
    return significant
