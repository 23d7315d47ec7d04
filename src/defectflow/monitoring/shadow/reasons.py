"""A look at a shadow test, in words."""

from collections.abc import Sequence

from defectflow.evaluation.gate import Decision
from defectflow.evaluation.gate.comparison import as_percent
from defectflow.monitoring.shadow.betting import Ratio
from defectflow.monitoring.shadow.decision import A_PERSON_DECIDES, Cap, Look
from defectflow.monitoring.shadow.parts import Label
from defectflow.monitoring.shadow.standing import Standing
from defectflow.results.gate import Check


def decision_of(look: Look, rivals: Sequence[int], obstacles: Sequence[str]) -> Decision:
    """Give a look its reasons. `rivals` are the versions of its standings, and any of `obstacles` bars a promotion."""
    outcome, rule = look.ruling
    names = ["the champion", *(f"version {version}, an earlier champion" for version in rivals[1:])]
    against = list(zip(look.standings, names, strict=True))
    caps = [_cap_check(cap, look) for cap in look.failed_caps]
    margins = [check for standing, name in against for check in _margin_checks(standing, name, look)]
    figures = [check.message for check in margins if check.value is not None]
    checks = caps + margins

    if caps:
        return Decision(outcome, rule, [check.message for check in caps], checks)
    if outcome == "rejected":
        return Decision(outcome, rule, ["On the line, its verdicts are shown to be worse.", *figures], checks)
    if rule == A_PERSON_DECIDES:
        standing, name = next(pair for pair in against if pair[0].is_worse or pair[0].shows_more_escapes)
        loss = "let more parts escape than" if standing.shows_more_escapes else "be worse than"
        reason = f"On the line, it is shown to {loss} {name}. Only a person can weigh that against its gains."
        return Decision(outcome, rule, [reason, *figures], checks)
    if outcome == "promoted":
        proof = "as good as the champion's, within the margin"
        if not all(standing.proves_overkill for standing in look.standings):
            proof = "of a lower cost than the champion's, with escapes within the margin"
        reasons = [f"On {len(look.parts):,} parts of the line, its verdicts are shown to be {proof}.", *figures]
        if obstacles:
            return Decision("inconclusive", A_PERSON_DECIDES, [*obstacles, *reasons], checks)
        return Decision(outcome, rule, reasons, checks)
    return Decision(outcome, rule, [*obstacles, *figures, *_doubts(look)], checks)


def _doubts(look: Look) -> list[str]:
    """What keeps a test undecided, once labels have come in."""
    defective = look.parts.count(Label.DEFECTIVE)
    awaited = look.parts.count(Label.AWAITED)
    if not defective and not look.parts.count(Label.GOOD):
        return []
    doubts = []
    if awaited:
        doubts.append(f"Labels that are not in: {awaited:,}. Each counts against the challenger until it is.")
    if not look.has_enough_defects:
        needed = look.terms.gate.min_defective_parts
        doubts.append(f"The labels show only {defective} defective parts; gate.min_defective_parts is {needed}.")
    elif not awaited and any(standing.seems_worse for standing in look.standings):
        doubts.append("As measured so far it is behind by the margin or more, so more labels may well not promote it.")
    return doubts


def _cap_check(cap: Cap, look: Look) -> Check:
    lowest = cap.rate.lower(look.terms.confidence)
    message = (
        f"{cap.title} on the line is at least {lowest:.1%}, with {as_percent(look.terms.confidence)} confidence, "
        f"which is above {cap.setting} of {cap.limit:.1%}."
    )
    return Check(cap.name, cap.title, False, message, cap.rate.value, cap.limit, lowest)


def _margin_checks(standing: Standing, rival: str, look: Look) -> list[Check]:
    def check(name: str, title: str, change: Ratio, kind: str, passed: bool) -> Check:
        margin = look.terms.gate.margin
        highest = change.upper(look.terms.confidence)
        if standing.is_within_margin(change):  # the search for the bound is coarser than that test
            highest = min(highest, margin)
        message = f"{title} against {rival}: no {kind} part has been labelled."
        if change.value is not None:
            message = (
                f"{title} against {rival}: {change.value:+.1%} of about {change.parts:,.0f} {kind} parts (at most "
                f"{highest:+.1%}, with {as_percent(look.terms.confidence)} confidence); gate.margin is {margin:.1%}."
            )
        return Check(name, f"{title} against {rival}", passed, message, change.value, margin, highest)

    escapes = [("escape_difference", "Escapes", standing.escapes)]
    if standing.known_escapes.parts != standing.escapes.parts:
        escapes.append(("known_escape_difference", "Escapes without new classes", standing.known_escapes))
    return [
        *(check(name, title, each, "defective", standing.is_within_margin(each)) for name, title, each in escapes),
        check("overkill_difference", "Overkill", standing.overkill, "good", standing.proves_overkill),
    ]
