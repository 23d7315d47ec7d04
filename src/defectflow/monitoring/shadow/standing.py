"""What the labels so far show of the challenger against one rival."""

from functools import cached_property

from defectflow.config.gate import GateParams
from defectflow.monitoring.shadow.betting import Ratio
from defectflow.monitoring.shadow.parts import Label
from defectflow.monitoring.shadow.rates import LineRates


class Standing:
    """The challenger against one rival, in escapes and in overkill."""

    def __init__(self, rates: LineRates, rival: int, params: GateParams, confidence: float) -> None:
        self.escapes = rates.escape_change(rival)
        self.known_escapes = rates.escape_change(rival, known_classes_only=True)
        self.overkill = rates.overkill_change(rival)
        self._params = params
        self._confidence = confidence
        self._for_two = (1 + confidence) / 2  # a cost rests on two bounds, which share the risk

    @cached_property
    def proves_escapes(self) -> bool:
        """Whether they are within the margin, also without what the challenger finds of new classes."""
        return all(self.is_within_margin(change) for change in (self.escapes, self.known_escapes))

    @cached_property
    def proves_overkill(self) -> bool:
        """Whether it is within the margin, or waived as on a test without good parts."""
        return self._is_waived or self.is_within_margin(self.overkill)

    @cached_property
    def proves_lower_cost(self) -> bool:
        """Whether fewer escapes are shown to outweigh the overkill."""
        if not self.escapes.is_below(0, self._for_two):
            return False
        return self._cost(self.escapes.upper(self._for_two), self.overkill.upper(self._for_two)) < 0

    @property
    def may_replace(self) -> bool:
        return self.proves_escapes and (self.proves_overkill or self.proves_lower_cost)

    @cached_property
    def shows_more_escapes(self) -> bool:
        """Whether they rise by more than the margin, on all classes or on the rival's."""
        changes = (self.escapes, self.known_escapes)
        return any(change.is_above(self._params.margin, self._confidence) for change in changes)

    @cached_property
    def is_worse(self) -> bool:
        """Whether its verdict cost is shown to be higher, or its escapes are and no gain is seen to offset it."""
        escapes = self.escapes.value or 0
        if self.shows_more_escapes and self._params.escape_cost * escapes + (self.overkill.value or 0) > 0:
            return True
        if not any(change.is_above(0, self._for_two) for change in (self.escapes, self.overkill)):
            return False
        least_overkill = 0 if self._is_waived else self.overkill.lower(self._for_two)
        return self._params.escape_cost * self.escapes.lower(self._for_two) + least_overkill > 0

    @cached_property
    def growth_for_escapes(self) -> float:
        """How many times as many parts would prove their margin, if the figures held. It may be infinite."""
        return self.known_escapes.growth_to_show(self._params.margin, self._confidence)

    @cached_property
    def growth_for_overkill(self) -> float:
        """The same for overkill."""
        if self._is_waived or self.proves_lower_cost:
            return 1
        return self.overkill.growth_to_show(self._params.margin, self._confidence)

    @property
    def seems_worse(self) -> bool:
        """Whether it is behind by the margin as measured: in escapes, or in overkill and in cost."""
        escapes = self.known_escapes.value or 0
        overkill = self.overkill.value or 0
        return escapes >= self._params.margin or (overkill >= self._params.margin and self._cost(escapes, overkill) > 0)

    @property
    def _is_waived(self) -> bool:
        has_no_good_part = not self.overkill.parts and Label.AWAITED not in self.overkill.kinds.label
        return self._params.max_overkill_rate >= 1 and has_no_good_part

    def is_within_margin(self, change: Ratio) -> bool:
        return change.is_below(self._params.margin, self._confidence)

    def _cost(self, escapes: float, overkill: float) -> float:
        """A fall in escapes looks too large by the share of defects that both miss, which is at most the cap."""
        discount = 1 - self._params.max_escape_rate if escapes < 0 else 1
        return self._params.escape_cost * discount * escapes + overkill
