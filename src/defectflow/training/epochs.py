"""What training reports after each epoch. Nothing here imports torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ValidationScores:
    """How well a network finds the boxes of the validation split."""

    map50: float
    map50_95: float


@dataclass(frozen=True)
class Epoch:
    """The result of a round of training steps."""

    number: int
    """From 1."""
    progress: float
    """The share of the budget that is spent, from 0 to 1."""
    seconds: float
    """Since training began."""
    learning_rate: float
    """Of the epoch's last step."""
    losses: dict[str, float]
    """The mean of `loss` and of each of its terms, such as `box_loss`."""
    validation: ValidationScores | None
    """None if this epoch was not validated."""

    @property
    def seconds_left(self) -> float:
        """About how long training still takes. Before an open-ended one cools down, each validation moves that."""
        return self.seconds * (1 / self.progress - 1) if self.progress else 0.0

    def figures(self) -> dict[str, float]:
        """Return every number under the name that it has in MLflow and in the plots."""
        figures = dict(self.losses)
        if self.validation:
            figures |= {"val_map50": self.validation.map50, "val_map50_95": self.validation.map50_95}
        return figures | {
            "epoch": self.number,
            "progress": self.progress,
            "learning_rate": self.learning_rate,
            "seconds": self.seconds,
        }
