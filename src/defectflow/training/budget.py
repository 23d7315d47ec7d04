"""How long training lasts: as the settings say, or until validation has levelled off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from defectflow.config.train_groups import BudgetSettings
from defectflow.training.epochs import Epoch

MOST_STEPS = 20_000
"""The cool-down starts here at the latest."""
GROWTH = 0.4
"""The share of the steps so far that passes between two validations, so that a long training spends little on them."""
WHOLE_STEPS = 300
"""Those of an open-ended training before it prunes the network."""
_WHOLE_SHARE = 0.2  # of a fixed budget, likewise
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
    """The share of the budget. Until an open-ended training cools down, it is of the length that it now expects."""
    on_curve: float
    """The point of the learning-rate curve."""


@dataclass(frozen=True)
class FixedBudget:
    """The length of a training in epochs, in minutes, or in whichever of the two runs out first."""

    settings: BudgetSettings
    steps_per_epoch: int
    inherited: bool = False
    """Whether training refines a network that has learned every class."""

    def position(self, steps: int, seconds: float) -> Position:
        epochs = self.settings.epochs
        minutes = self.settings.minutes
        by_steps = steps / (epochs * self.steps_per_epoch) if epochs else 0
        by_time = seconds / (60 * minutes) if minutes else 0
        spent = min(max(by_steps, by_time), 1.0)
        return Position(spent, spent)

    def is_time_to_prune(self, steps: int, position: Position) -> bool:
        return position.spent >= _WHOLE_SHARE

    def after(self, epochs: Sequence[Epoch]) -> "FixedBudget":
        """Return the budget as it stands after these epochs, which change nothing."""
        return self

    def cut_short(self, epochs: Sequence[Epoch]) -> bool:
        """Tell whether a training that has ended with these epochs would have gained from more time."""
        best, gain = _last_doubling(epochs)
        if self.inherited and min(_last_rise(epochs), 1 - best) >= _LEVEL_GAIN:
            return True  # its first scores were its parent's, and a low rate gives little by falling
        return gain >= _STILL_GAINING or len(epochs) * self.steps_per_epoch < _least_steps(best, inherited=False) / 4


@dataclass(frozen=True)
class OpenBudget:
    """A training that holds its learning rate until validation has levelled off, and then cools down.

    It counts steps and never seconds, so a seed repeats it.
    """

    steps_per_epoch: int
    inherited: bool
    """Whether training refines a network that has learned every class."""
    held_steps: float = _LEAST_STEPS
    """The steps before the cool-down; until it starts, what they come to if validation stays as it is."""
    cooling: bool = False
    whole_steps: int = 0
    """The steps before the network is pruned, if it will be. The scores until then are of another network."""

    def position(self, steps: int, seconds: float) -> Position:
        if not self.cooling:
            return Position(
                steps / max(self.held_steps, self.whole_steps + _LEAST_STEPS, steps) / (1 + _COOL_DOWN), _HELD_AT
            )
        cooled = min((steps / self.held_steps - 1) / _COOL_DOWN, 1.0)
        return Position((1 + _COOL_DOWN * cooled) / (1 + _COOL_DOWN), _HELD_AT + (1 - _HELD_AT) * cooled)

    def is_time_to_prune(self, steps: int, position: Position) -> bool:
        return steps >= self.whole_steps

    def after(self, epochs: Sequence[Epoch]) -> "OpenBudget":
        """Return the budget as it stands after these epochs, of which it has seen all but the last."""
        steps = epochs[-1].number * self.steps_per_epoch
        if self.cooling or steps <= self.whole_steps or (not epochs[-1].validation and steps < MOST_STEPS):
            return self
        best, gain = _last_doubling([each for each in epochs if each.number * self.steps_per_epoch > self.whole_steps])
        least = self.whole_steps + _least_steps(best, self.inherited)
        if steps >= MOST_STEPS or (steps >= least and gain < _LEVEL_GAIN):
            return replace(self, held_steps=steps, cooling=True)
        return replace(self, held_steps=max(least, min((1 + GROWTH) * steps, MOST_STEPS)))

    def cut_short(self, epochs: Sequence[Epoch]) -> bool:
        """Tell whether the cool-down had to start before validation had levelled off."""
        return self.held_steps >= MOST_STEPS


def _least_steps(best_map50: float, inherited: bool) -> float:
    """The steps before which a level score is not believed."""
    return _LEAST_STEPS + _PATIENCE * (1 - best_map50) * (_INHERITED_PATIENCE if inherited else 1)


def _last_doubling(epochs: Sequence[Epoch]) -> tuple[float, float]:
    """The best validation mAP50, and what the second half of these epochs gained.

    The gain is of the best mean score, but no more than mAP50 has left to gain.
    """
    best = max(0.0, *(each.validation.map50 for each in epochs if each.validation))  # a NaN never wins
    earlier, later = _halves(epochs)
    return best, min(max([0.0, *earlier, *later]) - max([0.0, *earlier]), 1 - best)


def _last_rise(epochs: Sequence[Epoch]) -> float:
    """What the mean score has gained since half way, though it may have been higher before."""
    earlier, later = _halves(epochs)
    return later[-1] - earlier[-1] if earlier and later else 0.0


def _halves(epochs: Sequence[Epoch]) -> tuple[list[float], list[float]]:
    """The scores of the first and second half of these epochs, as the mean of mAP50 and mAP50-95, which is steadier."""
    means = {each.number: (each.validation.map50 + each.validation.map50_95) / 2 for each in epochs if each.validation}
    middle = _HALF * epochs[-1].number
    return (
        [mean for number, mean in means.items() if number <= middle],
        [mean for number, mean in means.items() if number > middle],
    )
