"""Comparing two models' verdicts on the same parts, by methods that hold even where the two never disagree."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.rates import group_shares, lower_bound, upper_bound

_LEVELS = 200  # to which the sign test rounds the sizes of changes
_MOST_SUMS = 20_000  # or fewer levels, so that its work stays bounded


@dataclass(frozen=True)
class RateChange:
    """How a rate changes from one model to another. Each group counts once."""

    changes: NDArray[np.float64]
    """Of each group, from -1 to 1."""

    @classmethod
    def between(
        cls, own: NDArray[np.bool_], other: NDArray[np.bool_], among: NDArray[np.bool_], group: NDArray[np.intp]
    ) -> Self:
        """Subtract the rate of the images marked in `other` from that of those in `own`."""
        return cls(group_shares(own, among, group) - group_shares(other, among, group))

    @property
    def value(self) -> float:
        return float(self.changes.sum() / max(len(self.changes), 1))

    def upper(self, confidence: float, growth: float = 1) -> float:
        """Return the one-sided bound, or what it would be on a test `growth` times as large.

        The shares that rose and that fell each get their exact limit, and the two are combined by Newcombe's
        square-and-add method. Where nothing fell, that is the exact bound itself.
        """
        if not len(self.changes):
            return 1.0
        count = growth * len(self.changes)
        rose = float(self.changes.clip(min=0).mean())
        fell = float((-self.changes).clip(min=0).mean())
        more = upper_bound(rose, count, confidence) - rose
        fewer = fell - lower_bound(fell, count, confidence)
        correlation = math.sqrt(rose * fell / ((1 - rose) * (1 - fell))) if rose and fell else 0
        return min(self.value + math.sqrt(more**2 + fewer**2 + 2 * correlation * more * fewer), 1.0)

    def lower(self, confidence: float) -> float:
        return -RateChange(-self.changes).upper(confidence)


def escape_change(own: Evidence, other: Evidence) -> RateChange:
    """Return one model's escape rate less another's."""
    return RateChange.between(own.escaped, other.escaped, own.defective, own.group)


def overkill_change(own: Evidence, other: Evidence) -> RateChange:
    """Return one model's overkill rate less another's."""
    return RateChange.between(own.overkilled, other.overkilled, ~own.defective, own.group)


def cost_changes(own: Evidence, other: Evidence, escape_cost: float) -> NDArray[np.float64]:
    """Return each group's share of the amount by which one model's verdict cost is above another's."""
    changes = np.zeros(own.group.max() + 1)
    for rate, among, weight in (
        (escape_change(own, other), own.defective, escape_cost),
        (overkill_change(own, other), ~own.defective, 1),
    ):
        changes[np.unique(own.group[among])] += weight * rate.changes / max(len(rate.changes), 1)
    return changes


def sign_test(changes: NDArray[np.float64]) -> float:
    """Return the exact chance of a sum at least as high, if each change had been as likely to go the other way.

    With changes of one size, this is McNemar's exact test.
    """
    changes = changes[changes != 0]
    if not len(changes):
        return 1.0
    sizes = np.abs(changes)
    unit = max(sizes.max() / _LEVELS, sizes.sum() / _MOST_SUMS)
    steps = (sizes / unit).round().clip(min=1).astype(int)
    chances = np.ones(1)  # of each sum of the steps that go up
    for step, count in zip(*np.unique(steps, return_counts=True), strict=True):
        sums = np.zeros(len(chances) + step * count)
        for rises, chance in enumerate(_fair_binomial(count)):
            sums[rises * step : rises * step + len(chances)] += chance * chances
        chances = sums
    return float(chances[steps[changes > 0].sum() :].sum())


def _fair_binomial(count: int) -> NDArray[np.float64]:
    heads = np.arange(count + 1)
    ways = gammaln(count + 1) - gammaln(heads + 1) - gammaln(count - heads + 1)
    return np.asarray(np.exp(ways - count * math.log(2)))
