"""Error rates with exact one-sided bounds, in which a group of images counts as one part."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

CONFIDENCE = 0.95
_GROWTHS = np.geomspace(1.05, 1000, 150)
_MOST_PARTS = 10**7


@dataclass(frozen=True)
class Rate:
    errors: int
    images: int
    groups: int
    by_group: float
    """The mean of the groups' own rates."""

    @property
    def value(self) -> float:
        return self.errors / self.images

    @property
    def cautious(self) -> float:
        """The worse of the two counts: easy copies cannot dilute it, nor small groups hide a large bad one."""
        return max(self.value, self.by_group)

    @property
    def bound(self) -> float:
        return upper_bound(self.cautious, self.groups)

    def at_least(self, confidence: float) -> float:
        """Return the lower bound of the better of the two counts."""
        return lower_bound(min(self.value, self.by_group), self.groups, confidence)

    def parts_to_prove(self, cap: float) -> int | None:
        """Return how many parts, failing at this rate, would bring the bound under `cap`."""
        needed = bisect_left(range(_MOST_PARTS), True, 1, key=lambda n: upper_bound(self.cautious, n) <= cap)
        return needed if needed < _MOST_PARTS else None


def rate(wrong: NDArray[np.bool_], among: NDArray[np.bool_], group: NDArray[np.intp]) -> Rate | None:
    """Count the images that are `wrong` among those chosen. None if there is nothing to measure it on."""
    if not among.any():
        return None
    shares = group_shares(wrong, among, group)
    return Rate(int((wrong & among).sum()), int(among.sum()), len(shares), float(shares.mean()))


def group_shares(wrong: NDArray[np.bool_], among: NDArray[np.bool_], group: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return each group's own rate, for the groups that have an image `among` those chosen."""
    sizes = np.bincount(group[among])
    errors = np.bincount(group[among], wrong[among])
    return errors[sizes > 0] / sizes[sizes > 0]


def least_growth(is_enough: Callable[[float], bool]) -> float:
    """Return how many times as large a test must be for `is_enough` to hold. Infinite if a thousand is too few."""
    first = bisect_left(_GROWTHS, True, key=is_enough)
    return float(_GROWTHS[first]) if first < len(_GROWTHS) else math.inf


def share_below(scores: NDArray[np.float64], thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the share of the scores that stay under each threshold."""
    return np.searchsorted(np.sort(scores), thresholds) / len(scores)


def upper_bound(share: float, count: float, confidence: float = CONFIDENCE) -> float:
    """Return Clopper and Pearson's exact bound for a share of `count` parts."""
    return 1.0 if share >= 1 else float(betaincinv(share * count + 1, count - share * count, confidence))


def lower_bound(share: float, count: float, confidence: float = CONFIDENCE) -> float:
    return 1 - upper_bound(1 - share, count, confidence)
