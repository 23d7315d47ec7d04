"""The candidate against one champion, on the same test images."""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from defectflow.config.gate import GateParams
from defectflow.data.examples import ONE_CLASS
from defectflow.evaluation.bootstrap import Estimate, estimate_map
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate.limits import clear_failures
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.paired import RateChange, sign_test
from defectflow.evaluation.rates import CONFIDENCE
from defectflow.results.gate import Check

CLASS_TOLERANCE = 0.05
_GROWTHS = np.geomspace(1.05, 1000, 150)
_ROUNDING = 1e-9


class Comparison:
    """The differences between a candidate and a champion.

    Verdicts are compared on every part. AP is compared on the common ground: the classes that the champion knows,
    without the parts whose only defects are new, since those would flatter the candidate.
    """

    def __init__(self, candidate: Evidence, champion: Evidence, params: GateParams, confidence: float) -> None:
        self.params = params
        self.confidence = confidence
        self.candidate = candidate.one_class or candidate
        self.champion = champion.one_class or champion
        self.common = _common_ground(self.candidate, self.champion, _known_classes(champion))
        self.escapes = _escape_change(self.candidate, self.champion)

    def on(self, images: NDArray[np.intp]) -> "Comparison":
        """Return the comparison on these images alone."""
        return Comparison(self.candidate.select(images), self.champion.select(images), self.params, self.confidence)

    @cached_property
    def same_network(self) -> bool:
        """Whether the two give the same detections on any image, and differ only in what they make of them."""
        own = self.candidate.card
        other = replace(self.champion.card, threshold=own.threshold, frame_check=own.frame_check)
        same_card = bool(own.sha256) and own.fingerprint == other.fingerprint
        # Each runs its own copy of the runtime, so equal cards are not enough.
        return same_card and np.array_equal(self.candidate.top_score, self.champion.top_score) and not self.gain.value

    @property
    def has_common_ground(self) -> bool:
        return estimate_map(self.common[0]) is not None

    @cached_property
    def gain(self) -> Estimate:
        """The candidate's mAP50 less the champion's. There must be common ground."""
        own, other = map(estimate_map, self.common)
        assert own and other
        return own - other

    @cached_property
    def _cost_changes(self) -> NDArray[np.float64]:
        """Each group's share of the rise in verdict cost."""
        own = self.candidate
        changes = np.zeros(own.group.max() + 1)
        overkill = RateChange.between(own.overkilled, self.champion.overkilled, ~own.defective, own.group)
        for rate, among, weight in (
            (self.escapes, own.defective, self.params.escape_cost),
            (overkill, ~own.defective, 1),
        ):
            changes[np.unique(own.group[among])] += weight * rate.changes / max(len(rate.changes), 1)
        return changes

    def losses(self) -> list[str]:
        """Name what the candidate is significantly worse in, with Bonferroni's correction across the claims."""
        lost = {name: -change.value for name, (change, limit) in self._claims() if change.upper(self._strict) < limit}
        if sign_test(self._cost_changes) <= 1 - self._strict:
            lost["verdict cost"] = self._cost_changes.sum()
        return [f"It is significantly worse than the champion in {name}, by {by:.3f}." for name, by in lost.items()]

    def reasons_to_replace(self) -> list[str]:
        """Say why the candidate may take the champion's place. Empty if nothing shows that it may."""
        if self._proves_map(self.confidence) and self._proves_escapes(self.confidence):
            if self.same_network:
                return [check.message for check in self.checks()]
            return ["It is shown to be as good as the champion, within the margin."]
        if not all(_no_more_escapes(*pair) for pair in ((self.candidate, self.champion), self.common)):
            return []
        if sign_test(-self._cost_changes) <= 1 - self.confidence and self.gain.value >= -self.params.margin:
            return [
                f"Its verdict cost is shown to be lower than the champion's, by {-self._cost_changes.sum():.3f}, "
                "with no more escapes and an mAP50 within the margin."
            ]
        if self.champions_failures:
            opening = "It lets no more parts escape than the champion, which clearly fails on the same images:"
            return [opening, *(check.message for check in self.champions_failures)]
        return []

    @cached_property
    def champions_failures(self) -> list[Check]:
        """The floors and caps that the champion fails, on its own classes, beyond what chance explains."""
        return clear_failures(Metrics(self.common[1]), self.params, self.confidence)

    def shows_more_escapes(self) -> bool:
        """Whether escapes rise by more than the margin at plain 95%, on all parts or on the champion's classes."""
        changes = (self.escapes, _escape_change(*self.common))
        return any(change.lower(CONFIDENCE) > self.params.margin for change in changes)

    def shows_a_gain(self) -> bool:
        """Whether the candidate seems better at plain 95%, in mAP50 or in verdict cost."""
        return self.gain.lower(CONFIDENCE) > 0 or sign_test(-self._cost_changes) <= 1 - CONFIDENCE

    def checks(self) -> list[Check]:
        """Give the two bounds that must lie within the margin."""
        margin = self.params.margin
        sure = _percent(self.confidence)
        lowest = self.gain.lower(self.confidence)
        highest = self.escapes.upper(self.confidence)
        as_good = (
            f"mAP50 differs from the champion's by {self.gain.value:+.3f} (at least {lowest:+.3f}, with {sure} "
            f"confidence); gate.margin allows a bound above {-margin:+.3f}."
        )
        as_safe = (
            f"It lets {self.candidate.escaped.sum()} defective images escape and the champion "
            f"{self.champion.escaped.sum()}: over {len(self.escapes.changes)} distinct parts, a change of "
            f"{self.escapes.value:+.1%} (at most {highest:+.1%}, with {sure} confidence); "
            f"gate.margin allows a bound of {margin:+.1%}."
        )
        if self.common[0] is not self.candidate:
            counts = [evidence.escaped.sum() for evidence in self.common]
            as_safe += f" Of the champion's classes alone, it lets {counts[0]} escape and the champion {counts[1]}."
        if self.same_network:
            own, other = (evidence.card.threshold for evidence in (self.candidate, self.champion))
            as_good = f"It is the champion's own network, at a threshold of {own:.3f} in place of {other:.3f}."
            lowest = 0
        if self._only_stricter:
            as_safe = "Its threshold is no higher, so it stops every defective part that the champion finds."
            highest = 0
        proves_map = self._proves_map(self.confidence)
        proves_escapes = self._proves_escapes(self.confidence)
        return [
            Check(
                "map50_difference", "mAP50 against the champion", proves_map, as_good, self.gain.value, -margin, lowest
            ),
            Check(
                "escape_difference",
                "Escapes against the champion",
                proves_escapes,
                as_safe,
                self.escapes.value,
                margin,
                highest,
            ),
        ]

    def growth_to_decide(self, confidence: float) -> float:
        """Return how many times larger a test would promote or reject it, if the figures held. It may be infinite."""

        def decides(growth: float) -> bool:
            if self._proves_map(confidence, growth) and self._proves_escapes(confidence, growth):
                return True
            return any(change.upper(self._strict, growth) < limit for _, (change, limit) in self._claims())

        first = bisect_left(_GROWTHS, True, key=decides)
        return float(_GROWTHS[first]) if first < len(_GROWTHS) else math.inf

    @property
    def _strict(self) -> float:
        return 1 - (1 - CONFIDENCE) / (len(self.gain.classes) + 2)

    def _claims(self) -> list[tuple[str, tuple[Estimate, float]]]:
        """Each claim that the candidate is worse in AP: the difference, and the limit that it would be below."""
        by_class = [(f"AP of {name}", (self.gain.of(name), -CLASS_TOLERANCE)) for name in self.gain.classes]
        return [("mAP50", (self.gain, 0.0)), *by_class]

    @property
    def _only_stricter(self) -> bool:
        """Whether it is the champion's network at no higher a threshold, which stops all that the champion finds."""
        no_higher = self.candidate.card.threshold <= self.champion.card.threshold
        return self.same_network and no_higher and _no_more_escapes(self.candidate, self.champion)

    def _proves_map(self, confidence: float, growth: float = 1) -> bool:
        return self.same_network or self.gain.lower(confidence, growth) > -self.params.margin

    def _proves_escapes(self, confidence: float, growth: float = 1) -> bool:
        """On every part; and what it catches of a new class must not hide a rise on the champion's own."""
        if self._only_stricter:
            return True
        margin = self.params.margin
        return self.escapes.upper(confidence, growth) <= margin and (
            _no_more_escapes(*self.common) or _escape_change(*self.common).upper(confidence, growth) <= margin
        )


def _known_classes(champion: Evidence) -> set[str]:
    """A class-agnostic model's card names none, so they are taken to be those that it mostly finds."""
    if champion.card.class_agnostic:
        return {name for name, misses in Metrics(champion).misses.items() if not misses or misses.value <= 0.5}
    return set(champion.card.classes).difference(champion.card.good_classes)


def _common_ground(candidate: Evidence, champion: Evidence, known: set[str]) -> tuple[Evidence, Evidence]:
    holding = {name: ~np.isnan(scores) for name, scores in candidate.touch_score.items()}
    if not any(images.any() for name, images in holding.items() if name not in known):
        return candidate, champion
    shared = np.flatnonzero(np.any([~candidate.defective, *(holding[name] for name in known & holding.keys())], 0))
    classes = known | {ONE_CLASS} if candidate.card.class_agnostic else known
    return candidate.select(shared, classes), champion.select(shared, classes)


def _percent(confidence: float) -> str:
    """Write a confidence without rounding it up to 100%."""
    digits = next(digits for digits in range(12) if round(100 * (1 - confidence), digits) >= 1.5 * 10**-digits)
    return f"{confidence:.{digits}%}"


def _escape_change(candidate: Evidence, champion: Evidence) -> RateChange:
    return RateChange.between(candidate.escaped, champion.escaped, candidate.defective, candidate.group)


def _no_more_escapes(candidate: Evidence, champion: Evidence) -> bool:
    """Neither by image nor by group."""
    by_image = candidate.escaped.sum() <= champion.escaped.sum()
    return bool(by_image) and _escape_change(candidate, champion).value <= _ROUNDING
