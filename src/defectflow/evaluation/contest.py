"""Whether one model is better than another on the same parts, or how many more parts would tell.

Verdicts decide first, since they are what ships. Where they show no difference, mAP50 does.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from defectflow.evaluation.bootstrap import estimate_map
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.paired import cost_changes, sign_test
from defectflow.evaluation.predictions import ScoredModel
from defectflow.evaluation.rates import CONFIDENCE, least_growth, share_below
from defectflow.results.audit import Answer
from defectflow.results.figures import figure_named
from defectflow.results.research import FigureDifference
from defectflow.runtime.verdict import Verdict

_RISK = (1 - CONFIDENCE) / 4  # either may be ahead, in verdicts or in mAP50
_OTHER_VERDICTS: dict[Verdict, str] = {"REVIEW": "Images left to a person", "ERROR": "Images refused with ERROR"}

_Growth = Callable[[Evidence, Evidence], float]
"""Gives how many times as large a lot must be to show that the first is ahead: 1 if this one does, or infinity."""


@dataclass(frozen=True)
class Standing:
    """The answer, and what it rests on."""

    answer: Answer
    ground: str | None
    """"verdicts" or "mAP50". Without enough evidence, the one that more images would settle first, if any."""
    growth: float = 1
    """How many times as large the lot must be for an answer, if the figures held. It may be infinite."""
    is_fragile: bool = False
    """Whether there is a difference for the first way to run the model, which another way undoes."""


def standing(own: Sequence[Evidence], other: Evidence, escape_cost: float | None) -> Standing:
    """Compare a model with another. An answer must hold for each of the ways in `own` to run the model.

    Without an `escape_cost`, verdicts are not compared.
    """
    grounds: dict[str, _Growth] = {}
    if escape_cost is not None:
        grounds["verdicts"] = lambda first, second: _growth_for_verdicts(first, second, escape_cost)
    grounds["mAP50"] = _growth_for_boxes
    open_questions = []
    for ground, growth in grounds.items():
        better = max(growth(each, other) for each in own)
        worse = max(growth(other, each) for each in own)
        if min(better, worse) == 1:
            return Standing("better" if better == 1 else "worse", ground)
        open_questions.append((min(better, worse), ground))
    needed, ground = min(open_questions)
    if math.isfinite(needed):
        return Standing("not enough evidence", ground, needed)
    is_fragile = len(own) > 1 and math.isfinite(standing(own[:1], other, escape_cost).growth)
    return Standing("not enough evidence", None, needed, is_fragile)


def at_best_threshold(model: ScoredModel, escape_cost: float) -> ScoredModel:
    """Return a model at the threshold that costs least on these very images, which must hold both kinds of part."""
    never_ng = model.with_card(replace(model.card, threshold=math.inf, review_from=None))
    stopping = never_ng.evidence.stopping_scores
    defective = model.evidence.defective
    edges = np.unique(np.concatenate([[0, 1], stopping.clip(0, 1)]))
    tried = (edges[:-1] + edges[1:]) / 2
    costs = escape_cost * share_below(stopping[defective], tried) - share_below(stopping[~defective], tried)
    return model.with_card(replace(never_ng.card, threshold=float(tried[costs.argmin()])))


def _growth_for_verdicts(first: Evidence, second: Evidence, escape_cost: float) -> float:
    savings = -cost_changes(first, second, escape_cost)
    if sign_test(savings) <= _RISK:
        return 1
    # The test's normal form, with its correction for continuity.
    step = np.abs(savings).max()
    noise = ndtri(1 - _RISK) * math.sqrt(np.sum(savings**2))
    return least_growth(lambda growth: growth * savings.sum() - step > noise * math.sqrt(growth))


def _growth_for_boxes(first: Evidence, second: Evidence) -> float:
    own = estimate_map(first)
    other = estimate_map(second)
    if not (own and other):
        return math.inf
    gain = own - other
    return 1 if gain.lower(1 - _RISK) > 0 else least_growth(lambda growth: gain.lower(1 - _RISK, growth) > 0)


def reasons(
    stands: Standing, own: Evidence, other: Evidence, differences: Mapping[str, FigureDifference], more: int | None
) -> list[str]:
    """Put an answer into words, with what speaks against it. `more` is the number of images that would decide it."""
    pairs = "; ".join(
        f"{title}: {ours.sum()} against {theirs.sum()}, of {among.sum()} {kind} images"
        for title, ours, theirs, among, kind in (
            ("Escapes", own.escaped, other.escaped, own.defective, "defective"),
            ("false alarms", own.overkilled, other.overkilled, ~own.defective, "good"),
        )
        if among.any()
    )
    facts = [f"{pairs[0].upper()}{pairs[1:]}."] if "accuracy" in differences else []
    if "map50" in differences:
        gain = differences["map50"]
        facts.append(f"Its mAP50 differs by {gain.value:+.3f} (from {gain.low:+.3f} to {gain.high:+.3f}).")
    for verdict, title in _OTHER_VERDICTS.items():
        if own.called(verdict).any() or other.called(verdict).any():
            facts.append(f"{title}: {own.called(verdict).sum()} against {other.called(verdict).sum()}.")
    for name, each in (("model", own), ("other", other)):
        if (each.reviewed & each.overkilled).any():
            facts.append(f"The {name} asks more often than the rules allow, so on good parts that counts as overkill.")
    if stands.answer == "not enough evidence":
        if stands.is_fragile:
            cause = "What differs may come from the other's threshold, or from detections that its file leaves out."
            return [f"{cause} More images would not settle that; its real threshold and a full list would.", *facts]
        if not differences:
            return ["Nothing could be compared: that takes boxes in the lot, or the other's real threshold.", *facts]
        if more is None:
            return ["These images show no difference, and more of the same kind are unlikely to.", *facts]
        return [f"About {more:,} more images of the same mix would decide it, by {stands.ground}.", *facts]

    if stands.ground == "verdicts":
        opening = f"The model's verdicts are {stands.answer} than the other's, beyond chance."
    else:
        opening = f"The verdicts do not decide it, but the model locates defects {stands.answer}, beyond chance."
    opposite = "worse" if stands.answer == "better" else "better"
    exceptions = [figure_named(key).title for key, change in differences.items() if _side(key, change) == opposite]
    return [opening, *facts, *([f"Yet it is {opposite} in: {', '.join(exceptions)}."] if exceptions else [])]


def _side(key: str, change: FigureDifference) -> str | None:
    if change.low <= 0 <= change.high:
        return None
    return "better" if (change.low > 0) == figure_named(key).higher_is_better else "worse"
