"""The parts that a shadow test has gone through: the models' verdicts, which parts were drawn, and their labels."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

CHALLENGER = 0
"""The challenger's column among the verdicts. The champion's is next, and then those of earlier champions."""


class Action(IntEnum):
    """What a verdict does to a part. ERROR stops it, as NG does."""

    PASS = 0
    REVIEW = 1
    STOP = 2


class Label(IntEnum):
    """What is known of a part."""

    GOOD = 0
    DEFECTIVE = 1
    AWAITED = 2
    NOT_ASKED = 3


@dataclass(frozen=True, eq=False)
class Parts:
    """Distinct parts of the line. Each array has a row for each."""

    actions: NDArray[np.int8]
    """[parts, models]"""
    new_class: NDArray[np.bool_]
    """[parts, models]: whether the challenger found nothing but classes which that model does not know."""
    weight: NDArray[np.float64]
    """One over the chance that its label was to be asked for, whether it then was or not."""
    presumed: NDArray[np.int8]
    """The label that earlier parts of its kind mostly had, or `NOT_ASKED`."""
    label: NDArray[np.int8]

    @classmethod
    def none(cls, models: int) -> Self:
        """Return the parts of a test that has not begun."""
        labels = np.empty(0, np.int8)
        return cls(np.empty((0, models), np.int8), np.empty((0, models), bool), np.empty(0), labels, labels)

    def __len__(self) -> int:
        return len(self.label)

    def __add__(self, other: Self) -> Self:
        joined = {key.name: np.concatenate([vars(self)[key.name], vars(other)[key.name]]) for key in fields(self)}
        return replace(self, **joined)

    @property
    def asked(self) -> NDArray[np.bool_]:
        return np.asarray(self.label != Label.NOT_ASKED)

    def count(self, label: Label) -> int:
        return int(np.count_nonzero(self.label == label))

    def kinds(self) -> tuple[Self, NDArray[np.intp]]:
        """Return one part of each kind, and how many there are of it. The bounds need no more."""
        code = (np.unique(self.weight, return_inverse=True)[1] * len(Label) + self.presumed) * len(Label) + self.label
        for action, is_new in zip(self.actions.T, self.new_class.T, strict=True):
            code = (code * len(Action) + action) * 2 + is_new
        _, rows, counts = np.unique(code, return_index=True, return_counts=True)
        return replace(self, **{key: values[rows] for key, values in vars(self).items()}), counts


def are_disputed(actions: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Mark the parts that the models do not all treat alike."""
    return np.asarray((actions != actions[:, :1]).any(1))
