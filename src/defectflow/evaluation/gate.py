"""The release decision: a pure function of two models' evidence from the same test images."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from defectflow.config.gate import GateParams
from defectflow.evaluation.bootstrap import Estimate, Estimates, estimate, holm, resample
from defectflow.evaluation.checks import Check, floors_and_caps
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics

Outcome = Literal["promoted", "rejected", "inconclusive"]
CLASS_TOLERANCE = 0.05
_MOST_IMAGES = 1_000_000


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    rule: int
    """The rule that decided, as numbered in docs/gate.md."""
    reasons: list[str]
    checks: list[Check]
    more_images: int | None = None
    """About how many more test images would decide an inconclusive case."""
    ahead: tuple[int, ...] = ()
    """The champions, this or earlier, that scored better. The next candidate is held to them too."""


def decide(candidate: Evidence, champion: Evidence | None, params: GateParams) -> Decision:
    """The first rule that applies decides."""
    weights = resample(candidate.group)
    own = estimate(candidate, weights, params.escape_cost)
    checks = floors_and_caps(Metrics(candidate), params, own.map50)
    if any(check.passed is False for check in checks):
        return Decision("rejected", 1, [check.message for check in checks if check.passed is False], checks)
    if (scarce := _too_few(candidate, "", checks, params)) is not None:
        return scarce
    if champion is None:
        return Decision("promoted", 3, ["It meets every floor and cap, and there is no champion yet."], checks)

    loses_classes = candidate.card.class_agnostic and not champion.card.class_agnostic
    if (pair := _common_ground(candidate, champion))[0] is not candidate:
        if (scarce := _too_few(pair[0], " of the champion's classes", checks, params)) is not None:
            return scarce
        weights = resample(pair[0].group)
        own = estimate(pair[0], weights, params.escape_cost)
    decision = _compare(*pair, own, estimate(pair[1], weights, params.escape_cost), checks, params)
    if loses_classes and decision.outcome == "promoted":
        reason = (
            "It finds defects well enough, but unlike the champion it cannot name their class. A person must decide."
        )
        return Decision("inconclusive", 6, [reason], decision.checks)
    return decision


def _common_ground(candidate: Evidence, champion: Evidence) -> tuple[Evidence, Evidence]:
    """A class that the champion never learned would flatter the candidate, so it takes no part in comparing."""
    candidate, champion = candidate.one_class or candidate, champion.one_class or champion
    known = set(champion.card.classes)
    labelled = {name for name, matches in candidate.matches.items() if matches.truths.any()}
    if labelled.union(*candidate.defects) <= known:
        return candidate, champion
    shared = np.flatnonzero([not truth or bool(truth & known) for truth in candidate.defects])
    return candidate.select(shared, known), champion.select(shared, known)


def _too_few(evidence: Evidence, kind: str, checks: list[Check], params: GateParams) -> Decision | None:
    found, needed = evidence.groups(evidence.defective), params.min_defective_parts
    if found >= needed:
        return None
    more = math.ceil(len(evidence) * (needed / found - 1)) if found else None
    message = f"The test shows only {found} distinct defective parts{kind}; gate.min_defective_parts is {needed}."
    check = Check("defective_parts", "Defective test parts", False, message, found, needed)
    return Decision("inconclusive", 2, [message, *_advice(more)], [*checks, check], more)


def _compare(
    candidate: Evidence, champion: Evidence, own: Estimates, other: Estimates, checks: list[Check], params: GateParams
) -> Decision:
    gain, rise, saving = own.map50 - other.map50, own.escapes - other.escapes, other.cost - own.cost
    # Each claim that the candidate is worse: the difference, and the limit that it would have to be below.
    claims = {"mAP50": (gain, 0.0), "verdict cost": (saving, 0.0)}
    claims |= {f"AP of {name}": (own.ap[name] - other.ap[name], -CLASS_TOLERANCE) for name in own.ap}
    worse = [
        f"It is significantly worse than the champion in {name}, by {-claims[name][0].value:.3f}."
        for name in holm({name: change.chance_above(limit) for name, (change, limit) in claims.items()})
    ]
    more_escapes = rise.value > 1e-9 or candidate.escaped.sum() > champion.escaped.sum()
    as_good = Check(
        "map50_difference",
        "mAP50 against the champion",
        gain.lower > -params.margin,
        f"mAP50 differs from the champion's by {gain.value:+.3f} (at least {gain.lower:+.3f}, with 95% confidence); "
        f"gate.margin allows a bound above {-params.margin:+.3f}.",
        gain.value,
        -params.margin,
        gain.lower,
    )
    as_safe = Check(
        "escape_difference",
        "Escapes against the champion",
        not more_escapes or rise.upper <= params.margin,
        f"It lets {candidate.escaped.sum()} defective images escape and the champion {champion.escaped.sum()}: "
        f"a change of {rise.value:+.1%} (at most {rise.upper:+.1%}, with 95% confidence); "
        f"gate.margin allows no rise, or a bound of {params.margin:+.1%}.",
        rise.value,
        params.margin,
        rise.upper,
    )
    fine = "It is not significantly worse than the champion in mAP50, in verdict cost or in any class."
    checks = [*checks, Check("not_worse", "No significant loss", not worse, " ".join(worse) or fine), as_good, as_safe]

    if worse:
        return Decision("rejected", 4, worse, checks)
    if faults := [check.message for check in floors_and_caps(Metrics(champion), params) if check.passed is False]:
        reason = "It meets every floor and cap, and the champion, scored on the same images, does not:"
        return Decision("promoted", 5, [reason, *faults], checks)
    if as_good.passed and as_safe.passed:
        reason = "It meets every floor and cap, and is shown to be as good as the champion, within the margin."
        return Decision("promoted", 5, [reason], checks)

    to_promote = max(_growth(gain, -params.margin), 1 if as_safe.passed else _growth(-rise, -params.margin))
    # Holm's correction asks for about 1.5 times the distance, and so 2.25 times the images.
    to_reject = min(2.25 * _growth(-change, -limit) for change, limit in claims.values())
    extra = len(candidate) * (min(to_promote, to_reject) - 1)
    more = max(10, int(float(f"{extra:.2g}"))) if extra < _MOST_IMAGES else None
    doubts = [check.message for check in (as_good, as_safe) if not check.passed]
    reason = "The test cannot show that it is as good as the champion, nor that it is worse."
    return Decision("inconclusive", 6, [reason, *doubts, *_advice(more)], checks, more)


def _growth(change: Estimate, limit: float) -> float:
    """How many times larger the test must be for the lower bound to pass `limit`, if the value holds."""
    room = change.value - limit
    return ((change.value - change.lower) / room) ** 2 if room > 0 else math.inf


def _advice(more: int | None) -> list[str]:
    if more is None:
        return ["More test images of the same kind are unlikely to decide it."]
    return [f"About {more:,} more test images would decide it."]
