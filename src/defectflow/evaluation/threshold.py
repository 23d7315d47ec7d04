"""Choosing, on validation, the scores at which a part becomes REVIEW and NG."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from defectflow.config.gate import GateParams
from defectflow.data.examples import Example
from defectflow.evaluation.evidence import FAINT, Evidence
from defectflow.evaluation.gate.limits import MIN_CLASS_GROUPS
from defectflow.evaluation.held_out import GoodScores, allowed_rank, overkill_rank, score_at_rank
from defectflow.evaluation.predictions import Predictions, ScoredModel
from defectflow.evaluation.rates import share_below
from defectflow.evaluation.review import Band, choose_band
from defectflow.evaluation.trade_off import cheapest_score, cheapest_threshold
from defectflow.runtime import Card
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.detections import MIN_SCORE
from defectflow.runtime.verdict import unexcused

_KEPT_FOR_ANOMALIES = 1 / 3  # of the overkill cap, or a detector that spends it all would silence the network beside it
_BOX_ALLOWANCES = (0.0, 0.1, 0.25, 0.5)  # of equally good ones, the least is taken


def fit_threshold(
    predictions: Predictions,
    examples: Sequence[Example],
    params: GateParams,
    test_groups: int | None = None,
    left_out: GoodScores | None = None,
) -> ScoredModel:
    """Score predictions on validation examples, at the thresholds that they earn there. The card gets them.

    The card's rules read the labels. `test_groups` is the number of good parts in the test, if it is not as here.
    `left_out` has a good-parts network's scores for its training parts, which count as held-out ones too.
    """
    card = replace(predictions.card, anomaly_threshold=None, review_from=None, box_allowance=0.0)
    if card.rules.required:
        card = replace(card, required_score=_required_score(predictions, examples, params))
    if not card.rules.can_excuse:  # the scores in `left_out` know nothing of what a rule excuses
        return _fitted(predictions, card, examples, params, test_groups, left_out=left_out)
    if not card.finds_classes:
        return _fitted(predictions, card, examples, params, test_groups)
    # Excusing defects is no reason to stop other parts, so the threshold falls only if that pays.
    unruled = replace(card, rules=replace(card.rules, min_size={}, region=None, review_share=0.0))
    standing = _fitted(predictions, unruled, examples, params, test_groups).card.threshold
    fitted = (
        _fitted(predictions, replace(card, box_allowance=allowance), examples, params, test_groups, standing)
        for allowance in _BOX_ALLOWANCES
    )
    return min(fitted, key=lambda scored: round(_cost(scored.evidence, params), 9))


def _fitted(
    predictions: Predictions,
    card: Card,
    examples: Sequence[Example],
    params: GateParams,
    test_groups: int | None,
    standing: float = 0.0,
    left_out: GoodScores | None = None,
) -> ScoredModel:
    """Choose the threshold, then the band for review, then the threshold of a network beside the detector."""

    def scored_with(card: Card) -> ScoredModel:
        judged = predictions.with_card(card)
        return ScoredModel(judged, judged.evidence(examples, card.good_classes))

    # Nothing is NG by a score yet, so that every refused frame shows as ERROR.
    silent = scored_with(replace(card, threshold=math.inf, anomaly_threshold=math.inf if card.anomaly_size else None))
    evidence = silent.evidence
    if card.kind == "good-parts" or not evidence.defective.any():
        card = _from_good_parts(card, evidence, params, test_groups, left_out)
    else:
        card = _from_both(card, _detectors_part(evidence), _detectors_caps(card, params), standing)
    if card.anomaly_size:
        card = _with_anomaly_threshold(card, silent, params, test_groups, left_out)
    if card.rules.review_share and card.review_from is None:
        card = _noted(card, "The validation split leaves no room for a review within rules.review_share.")
    if card.box_allowance:
        card = _noted(card, f"Its boxes come out small, so they grow by {card.box_allowance:.0%} before rules apply.")
    return scored_with(card) if card.own_thresholds else silent.with_card(card)


def _cost(evidence: Evidence, params: GateParams) -> float:
    defective = evidence.defective
    escapes = evidence.escaped.sum() / max(defective.sum(), 1)
    return float(params.escape_cost * escapes + evidence.overkilled.sum() / max((~defective).sum(), 1))


def _noted(card: Card, sentence: str) -> Card:
    return replace(card, threshold_note=f"{card.threshold_note} {sentence}")


def _detectors_part(evidence: Evidence) -> Evidence:
    """Beside another network, a detector answers only for the defects with boxes, if there are any."""
    boxed = np.any([np.zeros(len(evidence), bool), *(~np.isnan(each) for each in evidence.touch_score.values())], 0)
    if evidence.card.anomaly_size and boxed.any():
        return evidence.select(np.flatnonzero(boxed | ~evidence.defective))
    return evidence


def _detectors_caps(card: Card, params: GateParams) -> GateParams:
    if not card.anomaly_size or params.max_overkill_rate >= 1:
        return params
    return params.model_copy(update={"max_overkill_rate": params.max_overkill_rate * (1 - _KEPT_FOR_ANOMALIES)})


def _from_both(card: Card, evidence: Evidence, params: GateParams, standing: float = 0.0) -> Card:
    threshold = cheapest_threshold(evidence, params, standing)
    card = replace(card, threshold=threshold.score, threshold_note=threshold.note)
    band = choose_band(evidence, threshold.score, params) if card.rules.review_share else None
    return _with_band(card, band) if band else card


def _with_band(card: Card, band: Band) -> Card:
    return _noted(replace(card, threshold=band.high, review_from=band.low), f"From {band.low:.3f}, a part is REVIEW.")


def _from_good_parts(
    card: Card, evidence: Evidence, params: GateParams, test_groups: int | None, left_out: GoodScores | None
) -> Card:
    """Go as low as the overkill cap allows, since nothing shows how low a defect may score."""
    good = evidence.select(np.flatnonzero(~evidence.defective))
    if not len(good):
        return _from_both(card, evidence, params)
    own = GoodScores(good.stopping_scores, good.group)
    held_out = own.joined(left_out)
    groups = held_out.parts
    tested = test_groups or own.parts
    cap = _overkill_budget(params)
    rank = overkill_rank(groups, tested, cap)
    threshold = score_at_rank(*held_out, rank)
    note = f"It was set on {groups} held-out good parts, so that nine tests in ten have an overkill within {cap:.1%}."
    card = replace(card, threshold=threshold, threshold_note=note)
    if groups * cap < 1:
        card = _noted(card, "They are too few to be sure of so low a cap.")
    # Half of the review is left for the defective parts, whose scores are not known.
    reviews = allowed_rank(groups, tested, card.rules.review_share / 2)
    low = score_at_rank(*held_out, rank + reviews)
    return _with_band(card, Band(low, threshold)) if card.rules.review_share and low < threshold else card


def _with_anomaly_threshold(
    card: Card, silent: ScoredModel, params: GateParams, test_groups: int | None, left_out: GoodScores | None
) -> Card:
    """Give the network beside the detector what the detector leaves of the one overkill budget, or its own share."""
    evidence = silent.evidence
    good = np.flatnonzero(~evidence.defective)
    if not len(good):
        return replace(card, anomaly_threshold=card.threshold)
    inspections = [silent.predictions.inspections[row] for row in good]
    scores = [unexcused(each.detections, card, each.frame) for each in inspections]
    stopped = evidence.stopping_scores[good] >= card.threshold
    unusual = np.where(stopped, np.inf, [each.top_score(ANOMALY) for each in scores])
    own = GoodScores(unusual, evidence.group[good])
    held_out = own.joined(left_out)
    rank = overkill_rank(held_out.parts, test_groups or own.parts, _overkill_budget(params))
    card = replace(card, anomaly_threshold=score_at_rank(*held_out, rank, _KEPT_FOR_ANOMALIES * rank))
    return _noted(card, f"An anomaly is NG from {card.threshold_of(ANOMALY):.3f}; the two share the overkill cap.")


def _overkill_budget(params: GateParams) -> float:
    """A waived cap is no reason to stop every part, and a high one must not break the floor on accuracy."""
    cap = params.max_overkill_rate if params.max_overkill_rate < 1 else GateParams().max_overkill_rate
    return min(cap, 1 - params.min_accuracy)


def _required_score(predictions: Predictions, examples: Sequence[Example], params: GateParams) -> float:
    """Return the score that best tells the images with a required class from those without."""
    required = predictions.card.rules.required
    scores = np.array([each.detections.top_score(name) for each in predictions.inspections for name in required])
    present = np.array([name in example.classes for example in examples for name in required])
    # Only images without the class can show that a faint detection of it is no accident.
    lowest = MIN_SCORE if (~present).sum() >= MIN_CLASS_GROUPS else FAINT
    edges = np.unique(np.concatenate([[0, 1], scores]).clip(lowest, 1))
    tried = (edges[:-1] + edges[1:]) / 2
    costs = share_below(scores[present], tried) if present.any() else np.zeros(len(tried))
    if not present.all():
        costs = costs + params.escape_cost * (1 - share_below(scores[~present], tried))
    return cheapest_score(costs, np.ones(len(tried), bool), edges)
