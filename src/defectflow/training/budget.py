"""How long training lasts: as the settings say, or until validation has levelled off."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from defectflow.config.train_groups import BudgetSettings
from defectflow.training.epochs import Epoch

MOST_STEPS = 20_000
"""The cool-down starts here at the latest."""
_HELD_AT = 0.3  # the point of the learning-rate curve at which an open-ended training waits
_COOL_DOWN = 0.5  # of the steps before it
_LEVEL_GAIN = 0.015  # validation has levelled off once doubling the steps has gained less
_HALF = 0.55  # with room for the gaps between validations
_LEAST_STEPS = 150
_PATIENCE = 3000  # more steps at a score of 0, and none at 1: a poor score may be a slow start
_INHERITED_PATIENCE = 0.25  # of that, for a network that has learned this product before
_STILL_GAINING = 0.04  # over the second half of a fixed budget. The falling rate alone gives about half of that


class Position(NamedTuple):
    """How far a training has come. Both run from 0 to 1."""

    spent: float
    """The share of the budget. Until an open-ended training cools down, it is of the least that this could take."""
    on_curve: float
    """The point of the learning-rate curve."""


@dataclass(frozen=True)
class FixedBudget:
    """The length of a training in epochs, in minutes, or in whichever of the two runs out first."""

    settings: BudgetSettings
    steps_per_epoch: int

    def position(self, steps: int, seconds: float) -> Position:
        epochs = self.settings.epochs
        minutes = self.settings.minutes
        by_steps = steps / (epochs * self.steps_per_epoch) if epochs else 0
        by_time = seconds / (60 * minutes) if minutes else 0
        spent = min(max(by_steps, by_time), 1.0)
        return Position(spent, spent)

    def after(self, epochs: Sequence[Epoch]) -> "FixedBudget":
        """Return the budget as it stands after these epochs, which change nothing."""
        return self

    def cut_short(self, epochs: Sequence[Epoch]) -> bool:
        """Tell whether a training that has ended with these epochs would have gained from more time."""
        best, gain = _last_doubling(epochs)
        return gain >= _STILL_GAINING or len(epochs) * self.steps_per_epoch < _least_steps(best, inherited=False) / 4


@dataclass(frozen=True)
class OpenBudget:
    """A training that holds its learning rate until validation has levelled off, and then cools down.

    It counts steps and never seconds, so a seed repeats it.
    """

    steps_per_epoch: int
    inherited: bool
    """Whether training goes on from a trained network."""
    held_steps: float = _LEAST_STEPS
    """The steps before the cool-down; until it starts, the least that they could come to."""
    cooling: bool = False

    def position(self, steps: int, seconds: float) -> Position:
        if not self.cooling:
            return Position(steps / max(self.held_steps, steps) / (1 + _COOL_DOWN), _HELD_AT)
        cooled = min((steps / self.held_steps - 1) / _COOL_DOWN, 1.0)
        return Position((1 + _COOL_DOWN * cooled) / (1 + _COOL_DOWN), _HELD_AT + (1 - _HELD_AT) * cooled)

    def after(self, epochs: Sequence[Epoch]) -> "OpenBudget":
        """Return the budget as it stands after these epochs, of which it has seen all but the last."""
        if self.cooling or not epochs[-1].validation:
            return self
        steps = epochs[-1].number * self.steps_per_epoch
        best, gain = _last_doubling(epochs)
        least = _least_steps(best, self.inherited)
        if steps >= MOST_STEPS or (steps >= least and gain < _LEVEL_GAIN):
            return OpenBudget(self.steps_per_epoch, self.inherited, steps, cooling=True)
        return OpenBudget(self.steps_per_epoch, self.inherited, max(least, 1.4 * steps))

    def cut_short(self, epochs: Sequence[Epoch]) -> bool:
        """Tell whether the cool-down had to start before validation had levelled off."""
        return self.held_steps >= MOST_STEPS


def _least_steps(best_map50: float, inherited: bool) -> float:
    """The steps before which a level score is not believed."""
    return _LEAST_STEPS + _PATIENCE * (1 - best_map50) * (_INHERITED_PATIENCE if inherited else 1)


def _last_doubling(epochs: Sequence[Epoch]) -> tuple[float, float]:
    """The best validation mAP50, and what the second half of these epochs gained.

    The gain is of the mean of mAP50 and mAP50-95, which is the steadier, but no more than mAP50 has left to gain.
    """
    scores = {epoch.number: epoch.validation for epoch in epochs if epoch.validation}
    best = max(0.0, *(each.map50 for each in scores.values()))  # a score that is not a number never wins
    means = {number: (each.map50 + each.map50_95) / 2 for number, each in scores.items()}
    earlier = [mean for number, mean in means.items() if number <= _HALF * epochs[-1].number]
    return best, min(max(0.0, *means.values()) - max([0.0, *earlier]), 1 - best)
