"""The rates that a shadow test bounds, as ratios over its parts."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.shadow.betting import Ratio
from defectflow.monitoring.shadow.parts import CHALLENGER, Action, Label, Parts

_IF_GOOD = np.array([1.0, 0.0])
_IF_DEFECTIVE = np.array([0.0, 1.0])


class LineRates:
    """The challenger's rates on the line, and how they differ from those of a rival, which is a column of verdicts."""

    def __init__(self, parts: Parts) -> None:
        self._kinds, self._counts = parts.kinds()
        self._passed = self._kinds.actions == Action.PASS
        self._stopped = self._kinds.actions == Action.STOP

    def escape_change(self, rival: int, known_classes_only: bool = False) -> Ratio:
        """Return the rise in escapes, as a share of the defective parts that at least one of the two holds back.

        Those that both pass are too rare to be counted from a few labels. Without them a rise can only look larger.
        With `known_classes_only`, the challenger gets no credit for a class that the rival does not know.
        """
        own = self._passed[:, CHALLENGER]
        other = self._passed[:, rival]
        among = ~(own & other)
        if known_classes_only:
            among &= ~(other & self._kinds.new_class[:, rival])
        return self._ratio(own.astype(float) - other, among, _IF_DEFECTIVE)

    def overkill_change(self, rival: int) -> Ratio:
        """Return the rise in overkill, as a share of the good parts."""
        return self._ratio(self._stopped[:, CHALLENGER].astype(float) - self._stopped[:, rival], None, _IF_GOOD)

    @property
    def escapes(self) -> Ratio:
        return self._ratio(self._passed[:, CHALLENGER].astype(float), None, _IF_DEFECTIVE)

    @property
    def overkill(self) -> Ratio:
        return self._ratio(self._stopped[:, CHALLENGER].astype(float), None, _IF_GOOD)

    @property
    def reviews(self) -> Ratio:
        """The share of all parts that go to a person, which needs no label."""
        reviewed = np.outer(self._kinds.actions[:, CHALLENGER] == Action.REVIEW, np.ones(2))
        any_label = np.full(len(reviewed), Label.GOOD, np.int8)
        all_asked = replace(self._kinds, weight=np.ones(len(reviewed)), label=any_label)
        return Ratio(reviewed, np.ones_like(reviewed), all_asked, self._counts)

    def _ratio(self, values: NDArray[np.float64], among: NDArray[np.bool_] | None, when: NDArray[np.float64]) -> Ratio:
        counted = np.outer(np.ones(len(values)) if among is None else among, when)
        return Ratio(values[:, None] * counted, counted, self._kinds, self._counts)
