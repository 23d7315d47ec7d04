"""What a line is compared with: the pictures that its model learned from, and its own first parts."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.drift.blocks import Blocks, Table
from defectflow.monitoring.drift.indicators import NAMES, OF_PICTURE, picture_values
from defectflow.runtime.look import Looks
from defectflow.runtime.reference import Reference

_FEWEST_OF_A_KIND = 10  # good or defective pictures, for their mean to count
_STRAYS = 0.02  # of the training pictures on each side, such as a dead camera's frames
_USUAL_ERRORS = 0.1  # the share of ERROR up to which a line is like the pictures that the frame check was fitted on
_ERROR = NAMES.index("error")


@dataclass(frozen=True)
class Baseline:
    """How each indicator behaves while all is well. What is not known is NaN."""

    low: Table
    high: Table
    """The range in which the mean is expected."""
    variance: Table
    reach: Table
    """How far the oddest part lay from the mean."""
    worth: Table
    """How many independent parts it rests on."""
    blocks: range | None = None
    """The line's own parts that it was taken from. None for the training pictures."""

    @classmethod
    def of_training(cls, reference: Reference) -> Self:
        """Expect any mean between that of the good parts and that of the defective ones, so any share of defects."""
        kinds = [picture_values(Looks.unpack(looks)) for looks in (reference.good, reference.defective)]
        everything = np.concatenate(kinds)
        usual = np.quantile(everything, [_STRAYS, 1 - _STRAYS], axis=0)
        means = [kind.clip(*usual).mean(0) for kind in kinds if len(kind) >= _FEWEST_OF_A_KIND]
        means.append(everything.clip(*usual).mean(0))
        baseline = cls(*np.full((5, len(NAMES)), np.nan))
        baseline.low[OF_PICTURE] = np.min(means, axis=0)
        baseline.high[OF_PICTURE] = np.max(means, axis=0)
        baseline.variance[OF_PICTURE] = everything.clip(*usual).var(0)
        baseline.reach[OF_PICTURE] = np.abs(everything - means[-1]).max(0)
        baseline.worth[OF_PICTURE] = reference.groups
        baseline.low[_ERROR] = 0
        baseline.high[_ERROR] = _USUAL_ERRORS
        baseline.worth[_ERROR] = np.inf
        return baseline

    @classmethod
    def of_line(cls, blocks: Blocks, own: range) -> Self:
        """Take the line's `own` blocks for normal."""
        window = blocks.stretch(own)
        mean = window.mean[0]
        rows = slice(own.start, own.stop)
        reach = np.fmax(np.fmax.reduce(blocks.highs[rows]) - mean, mean - np.fmin.reduce(blocks.lows[rows]))
        return cls(mean, mean, window.variance[0], reach, window.own_worth()[0], own)

    def of_pictures_only(self) -> Self:
        """Leave out what depends on the model."""
        return replace(self, low=np.where(OF_PICTURE, self.low, np.nan), high=np.where(OF_PICTURE, self.high, np.nan))

    def offset(self, values: Table) -> Table:
        """Return how far values lie above the expected range, or below it as a negative number."""
        return np.asarray(values - values.clip(self.low, self.high))


class Predecessor(NamedTuple):
    """The earlier versions that were trained on one other dataset."""

    training: Baseline
    blocks: NDArray[np.bool_]
    """Marks those that they judged."""
