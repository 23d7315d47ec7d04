"""Setting a limit on held-out parts, with enough room that a test of other parts meets its cap too."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, expit, gammaln, logit

from defectflow.runtime.detections import MIN_SCORE

_CHANCE = 0.92  # that the test meets the cap; over nine in ten, since the tail beyond the parts is only estimated
_REFUSED = 0.1  # of a cap, which is left for the good frames that the frame check refuses
_LEAST_RANK = 0.05
_TAIL = 4  # the highest one in so many scores show how fast they thin out
_LEAST_SCALE = 0.02  # in log odds, for scores that are all alike


def allowed_rank(held_out: int, tested: int, cap: float) -> float:
    """Return how many of the held-out parts may lie beyond a limit, if a test is to stay within `cap`.

    Whatever the scores' distribution, the share beyond the k-th highest of n is Beta(k, n + 1 - k), so the number of
    test parts there is beta-binomial. The answer has a fraction. Under 1, the limit must lie beyond all the parts.
    """
    errors = np.arange(math.floor(cap * tested + 1e-9) + 1)
    ways = gammaln(tested + 1) - gammaln(errors + 1) - gammaln(tested - errors + 1)
    low = 0.0
    high = float(held_out)
    for _ in range(30):
        rank = (low + high) / 2
        rest = held_out + 1 - rank
        if np.exp(ways + betaln(errors + rank, tested - errors + rest) - betaln(rank, rest)).sum() >= _CHANCE:
            low = rank
        else:
            high = rank
    return low


def overkill_rank(held_out: int, tested: int, cap: float) -> float:
    """Return `allowed_rank` for good parts, of which the frame check will stop a few more."""
    return max(allowed_rank(held_out, tested, cap) - _REFUSED * cap * held_out, _LEAST_RANK)


def score_at_rank(scores: NDArray[np.float64], group: NDArray[np.intp], rank: float) -> float:
    """Return the lowest score that no more than `rank` groups' worth of images reach, by image and by group.

    An infinite score is an image that is stopped anyway. Beyond the others, the scores are taken to thin out
    exponentially in log odds, as fast as the highest of them do.
    """
    _, index, sizes = np.unique(group, return_inverse=True, return_counts=True)
    order = np.argsort(-scores, kind="stable")
    by_image = np.arange(1, len(scores) + 1) * len(sizes) / len(scores)
    ranks = np.maximum(by_image, (1 / sizes[index[order]]).cumsum())
    finite = np.isfinite(scores[order])
    if not finite.any():
        return 1.0
    odds = logit(scores[order][finite].clip(MIN_SCORE, 1 - 1e-6))
    spent = ranks[~finite].max(initial=0)
    left = max(rank - spent, _LEAST_RANK)
    if left >= 1:
        # The images of one part score alike, so a part's highest stands half a rank before its place in the order.
        early = (1 - len(sizes) / len(scores)) / 2
        limit = np.interp(left - early, ranks[finite] - spent, odds)
    else:
        tops = np.full(len(sizes), -np.inf)
        np.maximum.at(tops, index[order][finite], odds)
        tail = np.sort(tops[np.isfinite(tops)])[::-1][: max(len(sizes) // _TAIL, 4) + 1]
        scale = (tail[:-1] - tail[-1]).mean() if len(tail) > 1 else 0
        limit = odds[0] - max(scale, _LEAST_SCALE) * math.log(left)
    return min(float(expit(limit)) + 1e-6, 1.0)
