"""Running the challenger and its rivals on the same frames."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.evaluation.evidence import nameless_classes
from defectflow.evaluation.shipped import ShippedModel
from defectflow.monitoring.shadow.parts import CHALLENGER, Action
from defectflow.monitoring.shadow.pool import Specimen
from defectflow.runtime import Card, Inspection
from defectflow.runtime.batch import inspect_each

_CHUNK = 64  # parts, after which a round may end

Verdicts = tuple[NDArray[np.int8], NDArray[np.bool_]]
"""The `actions` and the `new_class` of some `Parts`."""


class Panel:
    """The challenger, the champion, and any earlier champions, each with the runtime in its own folder."""

    def __init__(self, models: Sequence[ShippedModel]) -> None:
        self._models = models
        self.card = models[CHALLENGER].card
        """The challenger's, whose rules are the specification."""

    def verdicts(self, specimens: Sequence[Specimen], end: Callable[[NDArray[np.int8]], int | None]) -> Verdicts:
        """Judge one or more parts in order, until `end` gives, for the actions so far, the number of parts to keep."""
        actions = np.empty((len(specimens), len(self._models)), np.int8)
        new_class = np.empty(actions.shape, bool)
        for start in range(0, len(specimens), _CHUNK):
            rows = slice(start, start + _CHUNK)
            actions[rows], new_class[rows] = zip(*inspect_each(self._judged, specimens[rows]), strict=True)
            if size := end(actions[: rows.stop]):
                return actions[:size], new_class[:size]
        return actions, new_class

    def _judged(self, specimen: Specimen) -> tuple[list[Action], list[bool]]:
        inspections = [model.inspect(specimen.path) for model in self._models]
        found = _counted_classes(inspections[CHALLENGER], self.card)
        actions = [self._action(each, model.card) for each, model in zip(inspections, self._models, strict=True)]
        return actions, [_are_new(found, self.card, model.card) for model in self._models]

    def _action(self, inspection: Inspection, card: Card) -> Action:
        """As in the gate, a review stops the part if its model was made for more reviews than are allowed now."""
        if inspection.verdict == "REVIEW" and card.rules.review_share <= self.card.rules.review_share:
            return Action.REVIEW
        return Action.PASS if inspection.verdict == "OK" else Action.STOP


def _counted_classes(inspection: Inspection, card: Card) -> set[str]:
    """The classes of the detections that kept a part from OK."""
    rulings = zip(inspection.detections.classes.tolist(), inspection.rulings, strict=True)
    return {name for name, ruling in rulings if ruling.rule in (None, "review")}.difference(nameless_classes(card))


def _are_new(found: set[str], own: Card, other: Card) -> bool:
    name_classes = all(card.finds_classes and not card.class_agnostic for card in (own, other))
    return name_classes and bool(found) and found.isdisjoint(other.classes)
