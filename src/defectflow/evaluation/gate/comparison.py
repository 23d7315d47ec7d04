"""The candidate against one champion, on the same test images."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from defectflow.config.gate import GateParams
from defectflow.data.examples import ONE_CLASS
from defectflow.evaluation.bootstrap import Estimate, estimate_map
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate.limits import clear_failures
from defectflow.evaluation.gate.strictness import no_looser, same_networks
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.paired import RateChange, cost_changes, escape_change, overkill_change, sign_test
from defectflow.evaluation.rates import CONFIDENCE, least_growth
from defectflow.results.gate import Check

CLASS_TOLERANCE = 0.05
_ROUNDING = 1e-9


class Comparison:
    """The differences between a candidate and a champion.

    Verdicts are compared on every part. AP is compared on the common ground: the classes that the champion knows,
    without the parts whose only defects are new, since those would flatter the candidate. If either model or the test
    has no boxes, the overkill rate stands in for AP.
    """

    def __init__(self, candidate: Evidence, champion: Evidence, params: GateParams, confidence: float) -> None:
        self.params = params
        self.confidence = confidence
        self.candidate = candidate.one_class or candidate
        self.champion = champion.one_class or champion
        self.on_verdicts = not (Metrics(candidate).labelled and Metrics(champion).labelled)
        self.common = (self.candidate, self.champion)
        if not self.on_verdicts:
            self.common = _common_ground(self.candidate, self.champion, _known_classes(champion))
        self.escapes = escape_change(self.candidate, self.champion)

    def on(self, images: NDArray[np.intp]) -> "Comparison":
        """Return the comparison on these images alone."""
        return Comparison(self.candidate.select(images), self.champion.select(images), self.params, self.confidence)

    @cached_property
    def same_network(self) -> bool:
        """Whether the two give the same detections on any image, and differ only in what they make of them."""
        same_card = same_networks(self.candidate.card, self.champion.card)
        # Each runs its own copy of the runtime, so equal cards are not enough.
        return same_card and np.array_equal(self.candidate.raw_score, self.champion.raw_score) and not self.map_change

    @property
    def has_common_ground(self) -> bool:
        return bool(self.candidate.defective.any()) if self.on_verdicts else estimate_map(self.common[0]) is not None

    @cached_property
    def gain(self) -> Estimate:
        """The candidate's mAP50 less the champion's. There must be common ground, with boxes."""
        own, other = map(estimate_map, self.common)
        assert own and other
        return own - other

    @property
    def map_change(self) -> float:
        """The value of `gain`, or 0 if only verdicts are compared."""
        return 0.0 if self.on_verdicts else self.gain.value

    @cached_property
    def _cost_changes(self) -> NDArray[np.float64]:
        return cost_changes(self.candidate, self.champion, self.params.escape_cost)

    def losses(self) -> list[str]:
        """Name what the candidate is significantly worse in, with Bonferroni's correction across the claims."""
        lost = {name: -change.value for name, (change, limit) in self._claims() if change.upper(self._strict) < limit}
        if sign_test(self._cost_changes) <= 1 - self._strict:
            lost["verdict cost"] = self._cost_changes.sum()
        return [f"It is significantly worse than the champion in {name}, by {by:.3f}." for name, by in lost.items()]

    def reasons_to_replace(self) -> list[str]:
        """Say why the candidate may take the champion's place. Empty if nothing shows that it may."""
        if self._proves_quality(self.confidence) and self._proves_escapes(self.confidence):
            if self.same_network:
                return [check.message for check in self.checks()]
            return ["It is shown to be as good as the champion, within the margin."]
        if not all(_no_more_escapes(*pair) for pair in ((self.candidate, self.champion), self.common)):
            return []
        if sign_test(-self._cost_changes) <= 1 - self.confidence and self.map_change >= -self.params.margin:
            return [
                f"Its verdict cost is shown to be lower than the champion's, by {-self._cost_changes.sum():.3f}, "
                f"with no more escapes{'' if self.on_verdicts else ' and an mAP50 within the margin'}."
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
        changes = (self.escapes, escape_change(*self.common))
        return any(change.lower(CONFIDENCE) > self.params.margin for change in changes)

    def shows_a_gain(self) -> bool:
        """Whether the candidate seems better at plain 95%, in mAP50 or in verdict cost."""
        in_map = not self.on_verdicts and self.gain.lower(CONFIDENCE) > 0
        return in_map or sign_test(-self._cost_changes) <= 1 - CONFIDENCE

    def shows_a_loss(self) -> bool:
        """Whether the candidate has a significant loss, more escapes, or an mAP50 that is lower at plain 95%."""
        in_map = not self.on_verdicts and self.gain.upper(CONFIDENCE) < 0
        return in_map or bool(self.losses()) or self.shows_more_escapes()

    def checks(self) -> list[Check]:
        """Give the two bounds that must lie within the margin."""
        return [self._overkill_check() if self.on_verdicts else self._map_check(), self._escape_check()]

    def _map_check(self) -> Check:
        margin = self.params.margin
        lowest = 0 if self.same_network else self.gain.lower(self.confidence)
        message = self._sameness or (
            f"mAP50 differs from the champion's by {self.gain.value:+.3f} (at least {lowest:+.3f}, with "
            f"{as_percent(self.confidence)} confidence); gate.margin allows a bound above {-margin:+.3f}."
        )
        proven = self._proves_quality(self.confidence)
        return Check(
            "map50_difference", "mAP50 against the champion", proven, message, self.gain.value, -margin, lowest
        )

    def _overkill_check(self) -> Check:
        change = overkill_change(self.candidate, self.champion)
        counts = (
            f"It stops {self.candidate.overkilled.sum()} good images and the champion {self.champion.overkilled.sum()}"
        )
        return Check(
            "overkill_difference",
            "Overkill against the champion",
            self._proves_quality(self.confidence),
            self._sameness or f"{counts}: {self._in_words(change)}",
            change.value,
            self.params.margin,
            change.upper(self.confidence),
        )

    def _escape_check(self) -> Check:
        highest = self.escapes.upper(self.confidence)
        message = (
            f"It lets {self.candidate.escaped.sum()} defective images escape and the champion "
            f"{self.champion.escaped.sum()}: {self._in_words(self.escapes)}"
        )
        if self.common[0] is not self.candidate:
            counts = [evidence.escaped.sum() for evidence in self.common]
            message += f" Of the champion's classes alone, it lets {counts[0]} escape and the champion {counts[1]}."
        if self._only_stricter:
            has_rules = self.candidate.card.rules or self.champion.card.rules
            cause = "Its threshold is no higher" + (" and no rule is looser" if has_rules else "")
            message = f"{cause}, so it stops every defective part that the champion finds."
            highest = 0
        proven = self._proves_escapes(self.confidence)
        title = "Escapes against the champion"
        return Check("escape_difference", title, proven, message, self.escapes.value, self.params.margin, highest)

    def _in_words(self, change: RateChange) -> str:
        return (
            f"over {len(change.changes)} distinct parts, a change of {change.value:+.1%} (at most "
            f"{change.upper(self.confidence):+.1%}, with {as_percent(self.confidence)} confidence); "
            f"gate.margin allows a bound of {self.params.margin:+.1%}."
        )

    @property
    def _sameness(self) -> str | None:
        """The sentence for a candidate that is the champion's own network."""
        if not self.same_network:
            return None
        own = self.candidate.card
        other = self.champion.card
        rules = "" if own.rules == other.rules else "with other rules and "
        thresholds = f"{own.threshold:.3f} in place of {other.threshold:.3f}"
        return f"It is the champion's own network, {rules}at a threshold of {thresholds}."

    def growth_to_decide(self, confidence: float) -> float:
        """Return how many times larger a test would promote or reject it, if the figures held. It may be infinite."""

        def decides(growth: float) -> bool:
            if self._proves_quality(confidence, growth) and self._proves_escapes(confidence, growth):
                return True
            return any(change.upper(self._strict, growth) < limit for _, (change, limit) in self._claims())

        return least_growth(decides)

    @property
    def _strict(self) -> float:
        return 1 - (1 - CONFIDENCE) / (len(self._claims()) + 1)

    def _claims(self) -> list[tuple[str, tuple[Estimate, float]]]:
        """Each claim that the candidate is worse in AP: the difference, and the limit that it would be below."""
        if self.on_verdicts:
            return []
        by_class = [(f"AP of {name}", (self.gain.of(name), -CLASS_TOLERANCE)) for name in self.gain.classes]
        return [("mAP50", (self.gain, 0.0)), *by_class]

    @property
    def _only_stricter(self) -> bool:
        """Whether it is the champion's network under no looser a card, which stops all that the champion finds."""
        as_strict = no_looser(self.candidate.card, self.champion.card)
        return self.same_network and as_strict and _no_more_escapes(self.candidate, self.champion)

    def _proves_quality(self, confidence: float, growth: float = 1) -> bool:
        """In mAP50 or, on verdicts alone, in overkill."""
        if self.same_network:
            return True
        if self.on_verdicts:
            overkill = overkill_change(self.candidate, self.champion)
            return not len(overkill.changes) or overkill.upper(confidence, growth) <= self.params.margin
        return self.gain.lower(confidence, growth) > -self.params.margin

    def _proves_escapes(self, confidence: float, growth: float = 1) -> bool:
        """On every part; and what it catches of a new class must not hide a rise on the champion's own."""
        if self._only_stricter:
            return True
        margin = self.params.margin
        return self.escapes.upper(confidence, growth) <= margin and (
            _no_more_escapes(*self.common) or escape_change(*self.common).upper(confidence, growth) <= margin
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
    unboxed = ~np.any(list(holding.values()), 0)
    shared = np.flatnonzero(np.any([unboxed, *(holding[name] for name in known & holding.keys())], 0))
    classes = known | {ONE_CLASS} if candidate.card.class_agnostic else known
    return candidate.select(shared, classes), champion.select(shared, classes)


def as_percent(confidence: float) -> str:
    """Write a confidence without rounding it up to 100%."""
    digits = next(digits for digits in range(12) if round(100 * (1 - confidence), digits) >= 1.5 * 10**-digits)
    return f"{confidence:.{digits}%}"


def _no_more_escapes(candidate: Evidence, champion: Evidence) -> bool:
    """Neither by image nor by group."""
    by_image = candidate.escaped.sum() <= champion.escaped.sum()
    return bool(by_image) and escape_change(candidate, champion).value <= _ROUNDING
