"""The gate's rules, in their order."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from defectflow.config.gate import GateParams
from defectflow.evaluation.evidence import Evidence, nameless_classes
from defectflow.evaluation.gate.comparison import Comparison
from defectflow.evaluation.gate.history import History, attempt_confidence
from defectflow.evaluation.gate.limits import floors_and_caps
from defectflow.evaluation.metrics import Metrics
from defectflow.results.gate import Check, Shortage

Outcome = Literal["promoted", "rejected", "inconclusive"]
_FIRST_ATTEMPT = History()


@dataclass(frozen=True)
class Decision:
    """What the gate makes of a candidate, and why."""

    outcome: Outcome
    rule: int
    """The rule that decided, as numbered in docs/gate.md."""
    reasons: list[str]
    checks: list[Check]
    more_images: int | None = None
    """About how many more test images would decide an inconclusive case."""
    ahead: tuple[int, ...] = ()
    """The champions, this or earlier, that scored better. The next candidate is held to them too."""
    open_to_shadow: bool = False
    """Whether nothing stands against the candidate but that the test is too small, which verdicts can make up for."""


def decide(
    candidate: Evidence, champion: Evidence | None, params: GateParams, history: History = _FIRST_ATTEMPT
) -> Decision:
    """Apply the rules of docs/gate.md. The first that applies decides."""
    checks = floors_and_caps(Metrics(candidate), params)
    failures = [check.message for check in checks if check.passed is False]
    if failures:
        unmeasured = [check.message for check in checks if check.passed is None]  # they would stop the next try
        return Decision("rejected", 1, failures + unmeasured, checks)
    if candidate.defective.any():  # or the floors and caps have said that there are none
        checks += _enough_defects(candidate, "", params)
    if any(check.passed is None for check in checks):
        return _unmeasured(candidate, checks)
    if champion is None and history.version is not None:
        seen = "The champion learned from every defective test part or from copies, so the two cannot be compared."
        advice = "It meets every floor and cap. Put new parts into the test split, or let a person decide."
        decision = Decision("inconclusive", 2, [seen, advice], checks)
    elif champion is None:
        decision = Decision("promoted", 3, ["It meets every floor and cap, and there is no champion yet."], checks)
    else:
        decision = _against(candidate, champion, checks, params, history)
    unproven = [check.message for check in checks if check.shortage]
    return replace(decision, reasons=decision.reasons + unproven) if decision.outcome != "rejected" else decision


def _enough_defects(evidence: Evidence, kind: str, params: GateParams) -> list[Check]:
    """A check only if there are too few."""
    found = evidence.groups(evidence.defective)
    needed = params.min_defective_parts
    if found >= needed:
        return []
    message = f"The test shows only {found} distinct defective parts{kind}; gate.min_defective_parts is {needed}."
    return [
        Check("defective_parts", "Defective test parts", None, message, found, needed, None, Shortage(found, needed))
    ]


def _unmeasured(candidate: Evidence, checks: list[Check]) -> Decision:
    unknown = [check for check in checks if check.passed is None]
    shortages = filter(None, (check.shortage for check in unknown))
    more = more_needed(len(candidate), max(needed / found if found else math.inf for found, needed in shortages))
    advice = [f"About {more:,} more test images of the same mix would settle it."] if more else []
    return Decision("inconclusive", 2, [*(check.message for check in unknown), *advice], checks, more)


def _against(
    candidate: Evidence, champion: Evidence, checks: list[Check], params: GateParams, history: History
) -> Decision:
    comparison = Comparison(candidate, champion, params, attempt_confidence(history.attempt))
    lost = _lost_classes(candidate, champion)
    scarce = _enough_defects(comparison.common[0], " of the champion's classes", params)
    if scarce or not comparison.has_common_ground:
        reasons = [check.message for check in scarce] or ["The test has no box of the champion's classes."]
        return Decision("inconclusive", 2, [*reasons, *lost, _escape_counts(comparison)], checks + scarce)

    losses = comparison.losses()
    figures = "in verdict cost" if comparison.on_verdicts else "in mAP50, in verdict cost or in any class"
    no_loss = f"It is not significantly worse than the champion {figures}."
    not_worse = Check("not_worse", "No significant loss", not losses, " ".join(losses) or no_loss)
    checks = [*checks, not_worse, *comparison.checks()]
    if losses:
        return Decision("rejected", 4, losses, checks)

    for_a_person = lost + (history.labels.doubts(comparison) if history.labels else [])
    if for_a_person:
        return Decision("inconclusive", 5, [*for_a_person, _escape_counts(comparison), "A person must decide."], checks)
    earlier = {
        v: Comparison(candidate, evidence, params, comparison.confidence) for v, evidence in history.earlier.items()
    }
    earlier = {version: other for version, other in earlier.items() if other.has_common_ground}
    decision = _on_merit(comparison, earlier, checks, history)
    everyone = {history.version or 0: comparison, **earlier}
    is_open = decision.rule == 7 and not any(each.shows_a_loss() for each in everyone.values())
    return replace(decision, ahead=_ahead(everyone), open_to_shadow=is_open) if decision.rule >= 6 else decision


def _on_merit(
    comparison: Comparison, earlier: dict[int, Comparison], checks: list[Check], history: History
) -> Decision:
    reasons = comparison.reasons_to_replace()
    if not reasons:
        return _undecided(comparison, "the champion", checks, history)
    for version, other in earlier.items():
        rival = f"version {version}, which scored better than today's champion"
        if other.losses():
            reason = f"It is significantly worse than {rival}. Small losses must not add up, so a person must decide."
            return Decision("inconclusive", 5, [reason, *(check.message for check in other.checks())], checks)
        if not other.reasons_to_replace():
            return _undecided(other, rival, checks, history)
    return Decision("promoted", 6, ["It meets every floor and cap.", *reasons], checks)


def _lost_classes(candidate: Evidence, champion: Evidence) -> list[str]:
    if champion.card.class_agnostic or not (champion.card.finds_classes and candidate.card.finds_classes):
        return []
    if candidate.card.class_agnostic:
        return ["Unlike the champion, it cannot name the class of a defect."]
    known = set(champion.card.classes).difference(champion.card.good_classes, nameless_classes(champion.card))
    lost = known.difference(candidate.card.classes)
    names = ", ".join(sorted(lost))
    return [f"The champion finds {names}, which the candidate never learned by that name."] if lost else []


def _undecided(comparison: Comparison, rival: str, checks: list[Check], history: History) -> Decision:
    doubts = [check.message for check in comparison.checks() if not check.passed]
    if comparison.shows_more_escapes():
        reason = f"It is shown to let more parts escape than {rival}. Only a person can weigh that against its gains."
        return Decision("inconclusive", 5, [reason, *doubts], checks)
    reasons = [f"The test cannot show that it is as good as {rival}, nor that it is worse."]
    if not comparison.shows_a_gain():
        reasons.append("As far as anyone can tell from this test, the champion is as good as the candidate.")
    reasons += doubts
    if history.attempt > 1:
        reasons.append(f"This is attempt {history.attempt} against this champion, so its bounds are stricter.")
    more = more_needed(len(comparison.candidate), comparison.growth_to_decide(attempt_confidence(history.attempt + 1)))
    if more is None:
        reasons.append("More test images of the same kind are unlikely to decide it.")
    else:
        reasons.append(f"About {more:,} more test images would decide it.")
    return Decision("inconclusive", 7, reasons, checks, more)


def _ahead(comparisons: dict[int, Comparison]) -> tuple[int, ...]:
    """The versions with the best mAP50 and the fewest escapes, if the candidate's are worse. None that fails a cap."""
    fit = {version: comparison for version, comparison in comparisons.items() if not comparison.champions_failures}
    behind_in_map = {version: -comparison.map_change for version, comparison in fit.items()}
    behind_in_escapes = {version: comparison.escapes.value for version, comparison in fit.items()}
    leads = (behind for behind in (behind_in_map, behind_in_escapes) if max(behind.values(), default=0) > 1e-9)
    return tuple(sorted({max(behind, key=behind.__getitem__) for behind in leads}))


def more_needed(size: int, growth: float) -> int | None:
    """Return by how much a test of `size` must grow to be `growth` times as large, to two digits and rounded up."""
    if math.isinf(growth):
        return None
    more = max(size * (growth - 1), 1)
    step = 10 ** max(int(math.log10(more)) - 1, 0)
    return int(step * math.ceil(more / step - 1e-9))


def _escape_counts(comparison: Comparison) -> str:
    own, other = (evidence.escaped.sum() for evidence in (comparison.candidate, comparison.champion))
    return f"It lets {own} defective images escape and the champion {other}."
