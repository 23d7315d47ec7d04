"""Choosing the score at which a part becomes NG."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.config.gate import GateParams
from defectflow.runtime.detections import MIN_SCORE


class Threshold(NamedTuple):
    score: float
    note: str


def share_below(scores: NDArray[np.float64], thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of the images that each threshold calls OK."""
    return np.searchsorted(np.sort(scores), thresholds) / len(scores)


def choose_threshold(top_score: NDArray[np.float64], defective: NDArray[np.bool_], params: GateParams) -> Threshold:
    """From each validation image's highest defect score. At least one image must be defective."""
    bad, good = np.sort(top_score[defective]), top_score[~defective]
    if not len(good):
        allowed = params.max_escape_rate / 4
        return Threshold(
            max(float(bad[math.floor(allowed * len(bad) + 1e-9)]), MIN_SCORE),
            f"The highest score at which at most {allowed:.1%} of the defective validation parts escape. "
            "There was no good validation part, so false alarms were never measured when it was chosen.",
        )
    edges = np.unique([MIN_SCORE, *top_score.clip(min=MIN_SCORE), 1.0])
    middles, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    costs = params.escape_cost * share_below(bad, middles) + 1 - share_below(good, middles)
    widest_best = np.argmax(widths * np.isclose(costs, costs.min(), rtol=0, atol=1e-12))
    return Threshold(
        float(middles[widest_best]),
        f"It minimises {params.escape_cost:g} × escape rate + overkill rate on {len(bad)} defective "
        f"and {len(good)} good validation parts.",
    )
