"""The band of scores in which a part goes to a person, and what such a band buys."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from defectflow.config.gate import GateParams
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.held_out import allowed_rank
from defectflow.evaluation.rates import share_below
from defectflow.runtime.detections import MIN_SCORE

_EMPTY_BAND = 0.5  # the rank that a band takes even if it holds no part: half of a gap between two
_CURVE_POINTS = 10  # percentage points, unless the rules allow more
_ROUNDING = 1e-9


class Band(NamedTuple):
    """A part is REVIEW from the score `low`, and NG from `high`."""

    low: float
    high: float


class ReviewPoint(NamedTuple):
    """The rates that remain if a share of the parts go to a person. None if no part can show one."""

    share: float
    escape_rate: float | None
    overkill_rate: float | None


def choose_band(evidence: Evidence, threshold: float, params: GateParams) -> Band | None:
    """Return the band around a threshold that removes the most mistakes on validation. None if it has no room.

    A line has far more good parts than a validation split, so the share is also kept among the good parts alone.
    """
    cap = evidence.rules.review_share
    groups = len(np.unique(evidence.group))
    rank = allowed_rank(groups, groups, cap)
    if rank < _EMPTY_BAND:
        return None
    scores = evidence.stopping_scores
    defective = evidence.defective
    edges = np.unique(np.concatenate([[0, threshold, 1], scores]).clip(MIN_SCORE, 1))
    points = np.union1d((edges[:-1] + edges[1:]) / 2, [threshold])
    below = share_below(scores, points)
    good_below = np.ones(len(points)) if defective.all() else share_below(scores[~defective], points)

    middle = np.searchsorted(points, threshold)
    low = np.arange(middle + 1)
    furthest = np.minimum(
        np.searchsorted(below, below[low] + rank / groups + _ROUNDING),
        np.searchsorted(good_below, good_below[low] + cap + _ROUNDING),
    )
    low = low[furthest > middle]
    # The band ends after the last good part that it can reach, with the defective parts above that staying NG.
    needed = np.maximum(np.searchsorted(good_below, good_below[furthest[low] - 1]), middle)
    high = np.searchsorted(below, below[needed], "right") - 1

    escapes = share_below(scores[defective], points[low])
    overkill = 1 - good_below[high]
    excess = (escapes - params.max_escape_rate).clip(min=0) + (overkill - params.max_overkill_rate).clip(min=0)
    costs = params.escape_cost * escapes + overkill
    best = np.lexsort(np.round([points[low] - points[high], below[high] - below[low], costs, excess], 9))[0]
    return Band(float(points[low[best]]), float(points[high[best]])) if low[best] < high[best] else None


def review_curve(evidence: Evidence) -> list[ReviewPoint]:
    """Return the rates for each percentage point of review, from none.

    The parts whose scores are nearest to the threshold go first. Their labels play no part in that choice, so the
    curve has no hindsight, and a person is taken to judge each of them right.
    """
    card = evidence.card
    scores = evidence.stopping_scores
    defective = evidence.defective
    centre = (card.threshold + (card.review_from or card.threshold)) / 2
    passed = scores < max(centre, MIN_SCORE)
    open_to_review = np.flatnonzero(np.isfinite(scores) & (scores > 0))
    odds = logit(np.append(scores[open_to_review], centre).clip(1e-6, 1 - 1e-6))
    queue = open_to_review[np.argsort(np.abs(odds[:-1] - odds[-1]), kind="stable")]
    last = max(_CURVE_POINTS, round(100 * evidence.rules.review_share))
    curve = []
    for count in sorted({min(point * len(scores) // 100, len(queue)) for point in range(last + 1)}):
        wrong = passed == defective
        wrong[queue[:count]] = False
        escapes, overkill = (float(wrong[among].mean()) if among.any() else None for among in (defective, ~defective))
        curve.append(ReviewPoint(count / len(scores), escapes, overkill))
    return curve
