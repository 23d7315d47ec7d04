"""The learning-rate curve, with the frozen phase and the early stop that belong to it."""

import math
from dataclasses import dataclass

from defectflow.config.train_groups import CurveSettings
from defectflow.runtime.preprocess import STRIDE

_WARM_UP_STEPS = 30
_PRETRAINED_WARM_UP_STEPS = 10
_LAST_RATE = 0.02  # of the first


@dataclass
class CurveState:
    """What a learning-rate curve remembers from one epoch to the next."""

    frozen: bool = False
    """Whether the whole backbone is frozen."""
    factor: float = 1.0
    """What unfreezing and plateaus have multiplied the rate by."""
    lowest_loss: float = math.inf
    lowest_at: int = 0
    """The step of the lowest loss."""
    cut_at: int = 0
    """The step of the last cut on a plateau."""


class LearningRateCurve:
    """The learning rate of each step. `progress` is the share of the budget that is spent, from 0 to 1."""

    def __init__(
        self, settings: CurveSettings, first_rate: float, pretrained: bool, state: CurveState | None = None
    ) -> None:
        self._settings = settings
        self._first_rate = first_rate
        self._pretrained = pretrained
        self.state = state or CurveState()

    def start_epoch(self, progress: float) -> int:
        """Enter the phase of a new epoch, and return the stride down to which the backbone is frozen in it."""
        if not self._pretrained:  # random weights are never frozen
            return 0
        was_frozen = self.state.frozen
        self.state.frozen = progress < self._settings.frozen_share
        if was_frozen and not self.state.frozen:
            self.state.factor = self._settings.unfrozen_rate
            self.state.lowest_loss = math.inf
        return STRIDE if self.state.frozen else self._settings.frozen_stride or 0

    def rate(self, step: int, progress: float) -> float:
        """Return the learning rate of a step."""
        falls = {"linear": progress, "cosine": (1 - math.cos(math.pi * progress)) / 2, "plateau": 0}
        warm_up = _PRETRAINED_WARM_UP_STEPS if self._pretrained else _WARM_UP_STEPS
        share = min((step + 1) / warm_up, 1 - (1 - _LAST_RATE) * falls[self._settings.schedule])
        return self._first_rate * self.state.factor * share

    def end_epoch(self, step: int, loss: float) -> None:
        """Take an epoch's mean loss, and cut the rate on a plateau."""
        state = self.state
        if loss < state.lowest_loss:
            state.lowest_loss = loss
            state.lowest_at = step
        waited = step - max(state.lowest_at, state.cut_at)
        if self._settings.schedule == "plateau" and waited >= self._settings.plateau_steps:
            state.factor *= self._settings.plateau_factor
            state.cut_at = step

    def should_stop(self, step: int) -> bool:
        """Tell whether the loss has not fallen for `train.stop_steps`. The frozen phase never stops early."""
        return not self.state.frozen and step - self.state.lowest_at >= (self._settings.stop_steps or math.inf)
