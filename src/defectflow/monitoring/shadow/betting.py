"""Bounds on a rate that hold however often one looks, from labels that were drawn with unequal chances.

To show that a rate is under a limit, one bets against the opposite. Each part multiplies the capital by
1 + stake × (limit × its share of the denominator − its share of the numerator). If the rate is at the limit or above,
that is no better than a fair game, and by Ville's inequality the capital then ever grows twentyfold in at most one test
of twenty. A part whose label was drawn from many pays for all of them, which leaves the game as fair.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.evaluation.rates import least_growth
from defectflow.monitoring.shadow.parts import Label, Parts

_STAKES = np.array([0.99, 0.9, 0.75, 0.6, 0.45, 0.3, 0.2, 0.12, 0.06, 0.03, 0.01, 0.003])
_CAPITAL = np.array([0.115] * 8 + [0.02] * 4)
"""The share of the capital that is bet at each stake. Models that seldom disagree are told apart by a high one."""
_MOST_AT_RISK = 0.8  # of the capital, on one label that is not as presumed
_HALVINGS = 15  # of the range in which a bound lies


@dataclass(frozen=True, eq=False)
class Ratio:
    """A rate on the line, or a difference of two with one denominator. Each array has a row for a kind of part."""

    numerator: NDArray[np.float64]
    """[kinds, 2]: what such a part adds if it is good, and if it is defective. From -1 to 1."""
    denominator: NDArray[np.float64]
    """The same, as 0 or 1."""
    kinds: Parts
    count: NDArray[np.intp]

    def __neg__(self) -> Self:
        return replace(self, numerator=-self.numerator)

    @property
    def parts(self) -> float:
        """About how many parts the denominator holds, by the labels that are in."""
        return self._total(self.denominator)

    @property
    def value(self) -> float | None:
        """The estimate from the labels that are in. None if no part of the denominator has been seen."""
        return self._total(self.numerator) / self.parts if self.parts else None

    def is_below(self, limit: float, confidence: float) -> bool:
        """Tell whether it is shown to be under the limit, whatever the labels that are awaited turn out to be."""
        return _wins(self._log_gains(limit), confidence)

    def is_above(self, limit: float, confidence: float) -> bool:
        return (-self).is_below(-limit, confidence)

    def upper(self, confidence: float) -> float:
        """Return the least limit that it is shown to be under."""
        low = -1.0
        high = 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if self.is_below(middle, confidence):
                high = middle
            else:
                low = middle
        return high

    def lower(self, confidence: float) -> float:
        return -(-self).upper(confidence)

    def growth_to_show(self, limit: float, confidence: float) -> float:
        """Return how many times as many parts would show it under the limit, if the figures held, or infinity."""
        gains = self._log_gains(limit)
        return 1 if _wins(gains, confidence) else least_growth(lambda growth: _wins(growth * gains, confidence))

    def _total(self, values: NDArray[np.float64]) -> float:
        known = np.flatnonzero(self.kinds.label <= Label.DEFECTIVE)
        return float(values[known, self.kinds.label[known]] @ (self.kinds.weight * self.count)[known])

    def _log_gains(self, limit: float) -> NDArray[np.float64]:
        """The logarithm of the factor by which each stake's capital has grown."""
        due = limit * self.denominator - self.numerator
        nothing = np.zeros(len(due))
        as_presumed = np.column_stack([due, nothing, nothing])[np.arange(len(due)), self.kinds.presumed]
        plain, least_plain = self._payoffs(due, nothing)
        advanced, least_advanced = self._payoffs(due, as_presumed)
        # What could have been lost decides, whether a part was drawn or not, so that no label chooses its own bet.
        stakes = _STAKES[:, None]
        may_advance = stakes * least_advanced > -_MOST_AT_RISK
        is_safe = (may_advance | (stakes * least_plain > -1)).all(1)
        gains = np.full(len(_STAKES), -math.inf)
        gains[is_safe] = np.log1p((stakes * np.where(may_advance, advanced, plain))[is_safe]) @ self.count
        return gains

    def _payoffs(
        self, due: NDArray[np.float64], advance: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """What each kind of part pays, and the least that it could have. On average over the draw, that is `due`.

        Each part pays the `advance`, and a drawn one makes up the difference for all that it stands for.
        """
        if_drawn = advance[:, None] + self.kinds.weight[:, None] * (due - advance[:, None])
        by_label = np.column_stack([if_drawn, if_drawn.min(1), advance])  # in the order of `Label`
        return by_label[np.arange(len(due)), self.kinds.label], by_label.min(1)


def _wins(log_gains: NDArray[np.float64], confidence: float) -> bool:
    return bool(np.logaddexp.reduce(np.log(_CAPITAL) + log_gains) >= -math.log(1 - confidence))
