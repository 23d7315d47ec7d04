"""How long training lasts."""

from dataclasses import dataclass

from defectflow.config.train_groups import BudgetSettings


@dataclass(frozen=True)
class Budget:
    """The length of a training in epochs, in minutes, or in whichever of the two runs out first."""

    settings: BudgetSettings
    steps_per_epoch: int

    def progress(self, steps: int, seconds: float) -> float:
        """Return the share of the budget that so many steps and seconds have spent, from 0 to 1."""
        epochs = self.settings.epochs
        minutes = self.settings.minutes
        by_steps = steps / (epochs * self.steps_per_epoch) if epochs else 0
        by_time = seconds / (60 * minutes) if minutes else 0
        return min(max(by_steps, by_time), 1.0)
