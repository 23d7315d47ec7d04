"""Setting a limit on held-out parts, with enough room that a test of other parts meets its cap too."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, expit, gammaln, logit

from defectflow.runtime.detections import MIN_SCORE

_CHANCE = 0.92  # that the test meets the cap; over nine in ten, since the tail beyond the parts is only estimated
_REFUSED = 0.1  # of a cap, which is left for the good frames that the frame check refuses
_LEAST_RANK = 0.05
_TAIL = 4  # the highest one in so many scores show how fast they thin out
_LEAST_SCALE = 0.02  # in log odds, for scores that are all alike
_FAR_OUT = 3.0  # interquartile ranges over the upper quartile, as in Tukey's rule
_HALF_TRUSTED = 10  # parts, whose median counts as much as that of any number of left-out ones
_PARTS_PER_STRAY = 20  # where more are far out, they are a variant of the product


class GoodScores(NamedTuple):
    """The scores of good images, each from a model that has not learned its part."""

    scores: NDArray[np.float64]
    group: NDArray[np.intp]
    """A number for each image's part."""

    def strays(self) -> NDArray[np.bool_]:
        """Mark the images of the few parts that score far over the others, as defective ones among them would."""
        finite = np.isfinite(self.scores)
        tops = np.full(self.group.max(initial=0) + 1, -np.inf)
        np.maximum.at(tops, self.group[finite], _odds(self.scores[finite]))
        ordered = np.sort(tops[np.isfinite(tops)])
        if len(ordered) < _PARTS_PER_STRAY:
            return np.zeros(len(finite), bool)
        low, high = np.percentile(ordered, [25, 75])
        fence = max(high + _FAR_OUT * max(high - low, _LEAST_SCALE), ordered[-1 - len(ordered) // _PARTS_PER_STRAY])
        return np.asarray(tops[self.group] > fence)

    def joined(self, others: "GoodScores | None") -> "GoodScores":
        """Add the scores of other parts, and make the strays' infinite: they use up the cap, but set no limit."""
        both = self
        if others and others.parts and np.isfinite(self.scores).any():
            added = self._made_alike(others)
            groups = (self.group, self.group.max() + 1 + added.group)
            both = GoodScores(np.concatenate([self.scores, added.scores]), np.concatenate(groups))
        return both._replace(scores=np.where(both.strays(), np.inf, both.scores))

    @property
    def parts(self) -> int:
        """How many distinct parts the images show."""
        return len(np.unique(self.group))

    def _made_alike(self, others: "GoodScores") -> "GoodScores":
        """Give other parts as many images each as these have, their median, and their share of stopped images.

        A part that is left out of a finished bank leaves a gap there, so it scores higher than a new one would.
        """
        images = round(len(self.scores) / self.parts)
        levels = (np.arange(images) + 0.5) / images
        parts = (others.scores[others.group == part] for part in np.unique(others.group))
        odds = _odds(np.concatenate([np.quantile(each, levels, method="inverted_cdf") for each in parts]))
        stopped = np.isinf(self.scores)
        shift = np.median(_odds(self.scores[~stopped])) - np.median(odds)
        scores = expit(odds + shift * self.parts / (self.parts + _HALF_TRUSTED))
        scores[np.resize(stopped, len(scores))] = np.inf
        return GoodScores(scores, np.arange(len(scores)) // images)


def _odds(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(logit(scores.clip(MIN_SCORE, 1 - 1e-6)))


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


def score_at_rank(scores: NDArray[np.float64], group: NDArray[np.intp], rank: float, least: float = 0.0) -> float:
    """Return the lowest score that no more than `rank` groups' worth of images reach, by image and by group.

    An infinite score is an image that is stopped anyway. However many those are, the others get `least` of the rank.
    Beyond them, the scores are taken to thin out exponentially in log odds, as fast as the highest of them do.
    """
    _, index, sizes = np.unique(group, return_inverse=True, return_counts=True)
    order = np.argsort(-scores, kind="stable")
    by_image = np.arange(1, len(scores) + 1) * len(sizes) / len(scores)
    ranks = np.maximum(by_image, (1 / sizes[index[order]]).cumsum())
    finite = np.isfinite(scores[order])
    if not finite.any():
        return 1.0
    odds = _odds(scores[order][finite])
    spent = ranks[~finite].max(initial=0)
    left = max(rank - spent, least, _LEAST_RANK)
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
