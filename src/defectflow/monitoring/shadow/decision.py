"""The gate's rules, as far as verdicts on the line can apply them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from defectflow.config.gate import GateParams
from defectflow.evaluation.gate.decision import Outcome
from defectflow.monitoring.shadow.betting import Ratio
from defectflow.monitoring.shadow.parts import CHALLENGER, Action, Label, Parts
from defectflow.monitoring.shadow.rates import LineRates
from defectflow.monitoring.shadow.standing import Standing

A_PERSON_DECIDES = 5
UNDECIDED = 7
"""The rule of docs/gate.md under which more labels can change the outcome."""


@dataclass(frozen=True)
class Terms:
    """What a challenger is held to."""

    gate: GateParams
    review_share: float
    confidence: float


@dataclass(frozen=True)
class Cap:
    """One of the challenger's own rates on the line, and the setting that caps it."""

    name: str
    title: str
    setting: str
    limit: float
    rate: Ratio


class Look:
    """One look at a shadow test, with the labels that are in by then."""

    def __init__(self, parts: Parts, terms: Terms) -> None:
        self.parts = parts
        self.terms = terms
        self.rates = LineRates(parts)
        rivals = range(1, parts.actions.shape[1])
        self.standings: Sequence[Standing] = [
            Standing(self.rates, rival, terms.gate, terms.confidence) for rival in rivals
        ]
        """Against the champion, and then against each earlier one that the challenger is held to."""

    @cached_property
    def failed_caps(self) -> list[Cap]:
        """The caps that the challenger is shown to break on the line, though it met them on the gate's test."""
        gate = self.terms.gate
        rates = self.rates
        caps = (
            Cap("escape_rate", "The escape rate", "gate.max_escape_rate", gate.max_escape_rate, rates.escapes),
            Cap("overkill_rate", "The overkill rate", "gate.max_overkill_rate", gate.max_overkill_rate, rates.overkill),
            Cap("review_rate", "The share for review", "rules.review_share", self.terms.review_share, rates.reviews),
        )
        return [cap for cap in caps if cap.rate.is_above(cap.limit, self.terms.confidence)]

    @property
    def has_enough_defects(self) -> bool:
        return self.parts.count(Label.DEFECTIVE) >= self.terms.gate.min_defective_parts

    @property
    def seems_sorted(self) -> bool:
        """Whether the champion passes every part, or not even a good one, as in a folder that it has sorted."""
        passed = self.parts.actions[:, CHALLENGER + 1] == Action.PASS
        return bool(passed.all() or (self.parts.count(Label.GOOD) and not passed.any()))

    @cached_property
    def ruling(self) -> tuple[Outcome, int]:
        """The outcome, and the number in docs/gate.md of the rule that gives it."""
        if self.failed_caps:
            return "rejected", 1
        if self.standings[0].is_worse:
            return "rejected", 4
        if any(each.is_worse or each.shows_more_escapes for each in self.standings):
            return "inconclusive", A_PERSON_DECIDES
        if self.has_enough_defects and all(each.may_replace for each in self.standings):
            return "promoted", 6
        return "inconclusive", UNDECIDED

    @property
    def fewest_escapes(self) -> int | None:
        """The place in `standings` of the rival with the fewest escapes, if they are fewer than the challenger's.

        One whose overkill is over the cap does not count.
        """
        room = self.terms.gate.max_overkill_rate - (self.rates.overkill.value or 0)
        fit = [place for place, each in enumerate(self.standings) if -(each.overkill.value or 0) <= room]
        leads = {place: self.standings[place].escapes.value or 0 for place in fit}
        return max(leads, key=leads.__getitem__) if max(leads.values(), default=0) > 0 else None

    @cached_property
    def growth(self) -> float:
        """How many times as many parts would promote it, if the figures held. It may be infinite."""
        for_defects = self.terms.gate.min_defective_parts / max(self.parts.count(Label.DEFECTIVE), 1)
        return max(for_defects, *(max(each.growth_for_escapes, each.growth_for_overkill) for each in self.standings))

    @property
    def waits_for_overkill(self) -> bool:
        """Whether overkill is further from its proof than escapes are."""
        return any(each.growth_for_overkill > each.growth_for_escapes for each in self.standings)
