"""Error rates with exact one-sided bounds, in which a group of images counts as one part."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

CONFIDENCE = 0.95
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

    def parts_to_prove(self, cap: float) -> int | None:
        """How many parts, failing at this rate, would bring the bound under `cap`."""
        needed = bisect_left(range(_MOST_PARTS), True, 1, key=lambda n: upper_bound(self.cautious, n) <= cap)
        return needed if needed < _MOST_PARTS else None


def rate(wrong: NDArray[np.bool_], among: NDArray[np.bool_], group: NDArray[np.intp]) -> Rate | None:
    """None if there is nothing to measure it on."""
    if not among.any():
        return None
    sizes, errors = np.bincount(group[among]), np.bincount(group[among], wrong[among])
    shares = errors[sizes > 0] / sizes[sizes > 0]
    return Rate(int(errors.sum()), int(among.sum()), len(shares), float(shares.mean()))


def upper_bound(share: float, count: int) -> float:
    """Clopper and Pearson's."""
    return 1.0 if share >= 1 else float(betaincinv(share * count + 1, count - share * count, CONFIDENCE))
