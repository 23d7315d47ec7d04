"""The learning rate, the frozen phase and the early stop."""

import math
from dataclasses import dataclass
from typing import Any

from defectflow.config.train import TrainParams

_WARM_UP_STEPS = 30
_LAST_RATE = 0.02  # of the first


@dataclass
class Schedule:
    """`done` is how much of the schedule has passed, from 0 to 1. Phases and plateaus change between epochs."""

    recipe: TrainParams
    pretrained: bool
    frozen: bool = False
    factor: float = 1.0
    lowest_loss: float = math.inf
    lowest_at: int = 0
    cut_at: int = 0

    def start_epoch(self, done: float) -> bool:
        """Whether the whole backbone is frozen in the epoch that starts now."""
        was_frozen, self.frozen = self.frozen, self.pretrained and done < self.recipe.frozen_share
        if was_frozen and not self.frozen:
            self.factor, self.lowest_loss = self.recipe.unfrozen_rate, math.inf
        return self.frozen

    def rate(self, step: int, done: float) -> float:
        fall = {"linear": done, "cosine": (1 - math.cos(math.pi * done)) / 2, "plateau": 0}[self.recipe.schedule]
        return self.recipe.learning_rate * self.factor * min((step + 1) / _WARM_UP_STEPS, 1 - (1 - _LAST_RATE) * fall)

    def should_stop(self, step: int, loss: float) -> bool:
        """Take an epoch's mean loss, and cut the rate on a plateau."""
        if loss < self.lowest_loss:
            self.lowest_loss, self.lowest_at = loss, step
        if self.recipe.schedule == "plateau" and step - max(self.lowest_at, self.cut_at) >= self.recipe.plateau_steps:
            self.factor, self.cut_at = self.factor * self.recipe.plateau_factor, step
        return not self.frozen and step - self.lowest_at >= (self.recipe.stop_steps or math.inf)

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("recipe", "pretrained")}
