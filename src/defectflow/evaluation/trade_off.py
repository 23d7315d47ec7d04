"""Weighing escapes against overkill, on validation parts of both kinds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.config.gate import GateParams
from defectflow.evaluation.evidence import FAINT, Evidence
from defectflow.evaluation.gate.limits import MIN_CLASS_GROUPS, miss_cap
from defectflow.evaluation.rates import share_below, upper_bound
from defectflow.runtime.detections import MIN_SCORE

_ROOM = 1.0  # standard errors between a validation rate and its cap


class Threshold(NamedTuple):
    """A score, and in words how it was chosen."""

    score: float
    note: str


@dataclass(frozen=True)
class _Cap:
    """A capped rate on validation, at each threshold that is tried."""

    rates: NDArray[np.float64]
    groups: int
    limit: float

    def room(self, on_bound: bool = False) -> NDArray[np.float64]:
        """How far each rate is under the cap, in standard errors of its difference from a test of the same size."""
        if self.limit >= 1:
            return np.full(len(self.rates), np.inf)
        rates = np.array([upper_bound(rate, self.groups) for rate in self.rates]) if on_bound else self.rates
        if self.limit == 0:
            return np.where(rates > 0, -np.inf, np.inf)
        return np.asarray((self.limit - rates + 1e-9) / math.sqrt(2 * self.limit * (1 - self.limit) / self.groups))


def cheapest_threshold(evidence: Evidence, params: GateParams, standing: float = 0.0) -> Threshold:
    """Choose the threshold from validation evidence, in which at least one image is defective.

    It falls below a `standing` threshold only if that does better on this evidence.
    """
    defective = evidence.defective
    stopping = evidence.stopping_scores
    if defective.all():
        return _without_good_parts(evidence, stopping, params)
    scores = np.concatenate([[0, FAINT, 1], stopping, *evidence.touch_score.values()])
    edges = np.unique(scores[~np.isnan(scores)].clip(MIN_SCORE, 1))
    tried = (edges[:-1] + edges[1:]) / 2
    escapes = _Cap(share_below(stopping[defective], tried), evidence.groups(defective), params.max_escape_rate)
    overkill = _Cap(1 - share_below(stopping[~defective], tried), evidence.groups(~defective), params.max_overkill_rate)
    room = np.minimum(escapes.room(params.cap_bounds), overkill.room(params.cap_bounds))
    costs = params.escape_cost * escapes.rates + overkill.rates
    allowed = _roomy(room, np.ones(len(tried), bool))
    trusted = edges[1:] > min(cheapest_score(costs, allowed, edges), FAINT)
    for misses in _miss_caps(evidence, tried, params):
        if (misses.room()[allowed] < _ROOM).any():
            allowed = _roomy(np.where(trusted, misses.room(), -np.inf), allowed)
    among = "among the thresholds that meet the caps there" if room.max() >= 0 else "where none meets both caps"
    score = cheapest_score(costs, allowed, edges)
    if score < standing < 1:
        gap = np.searchsorted(edges, standing) - 1
        score = standing if allowed[gap] and costs[gap] <= costs[allowed].min() + 1e-12 else score
    return Threshold(
        score,
        f"It minimises {params.escape_cost:g} × escape rate + overkill rate on {defective.sum()} defective "
        f"and {(~defective).sum()} good validation parts, {among}.",
    )


def _roomy(room: NDArray[np.float64], allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those allowed thresholds that have room under a cap, or else the most room. All of them if none meets it."""
    best = room[allowed].max()
    return allowed & (room >= min(best, _ROOM)) if best >= 0 else allowed


def _miss_caps(evidence: Evidence, tried: NDArray[np.float64], params: GateParams) -> list[_Cap]:
    caps = []
    for name, scores in evidence.touch_score.items():
        present = ~np.isnan(scores)
        if evidence.groups(present) >= MIN_CLASS_GROUPS:
            caps.append(_Cap(share_below(scores[present], tried), evidence.groups(present), miss_cap(params, name)))
    return caps


def cheapest_score(costs: NDArray[np.float64], allowed: NDArray[np.bool_], edges: NDArray[np.float64]) -> float:
    """Return the middle of the widest run of allowed gaps between the edges that have the least cost."""
    chosen = allowed & np.isclose(costs, costs[allowed].min(), rtol=0, atol=1e-12)
    ends = edges[np.flatnonzero(np.diff(chosen, prepend=False, append=False))].reshape(-1, 2)
    return float(ends[np.diff(ends).argmax()].mean())


def _without_good_parts(evidence: Evidence, stopping: NDArray[np.float64], params: GateParams) -> Threshold:
    share = params.max_escape_rate / 4
    highest = float(np.sort(stopping)[math.floor(share * len(stopping) + 1e-9)].clip(MIN_SCORE, 1))
    tried = np.linspace(highest, min(highest, FAINT), 100)
    allowed = np.ones(len(tried), bool)
    for misses in _miss_caps(evidence, tried, params):
        allowed = _roomy(misses.room(), allowed)
    score = float(tried[allowed].max())
    lowered = ", lowered so that each class meets gate.max_miss_rate" if score < highest else ""
    return Threshold(
        score,
        f"The highest score at which at most {share:.1%} of the defective validation parts escape{lowered}. "
        "There was no good validation part, so false alarms were never measured when it was chosen.",
    )
