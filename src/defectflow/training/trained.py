"""What a finished training hands on."""

from dataclasses import dataclass
from pathlib import Path

from defectflow.models.build import TrainableNetwork
from defectflow.training.checkpoint import Checkpoint
from defectflow.training.epochs import Epoch
from defectflow.training.plan import Plan, TrainingData


@dataclass(frozen=True)
class TrainedModel:
    """A training's result: what it learned from, how it went, and where its weights are."""

    training_data: TrainingData
    checkpoint: Path
    start: str
    """What the backbone started from, in words, such as "pretrained weights"."""
    epochs: tuple[Epoch, ...]

    @property
    def still_improving(self) -> bool:
        """Whether more time would have helped."""
        return Checkpoint.load(self.checkpoint, lazily=True).loop.cut_short

    def network(self) -> TrainableNetwork:
        """Load the network with the weights of the epoch that did best on validation."""
        return best_network(self.training_data.plan, self.checkpoint)


def best_network(plan: Plan, checkpoint: Path) -> TrainableNetwork:
    """Make the planned network, in evaluation mode, with a checkpoint's best weights."""
    return plan.network_with(Checkpoint.load(checkpoint, lazily=True).loop.best_weights).eval()


def starting_point(checkpoint: Path) -> str:
    """Say in words what a checkpoint's backbone started from."""
    because = Checkpoint.load(checkpoint, lazily=True).trainer.random_because
    return f"random weights, since {because}" if because else "pretrained weights"


def is_finished(checkpoint: Path) -> bool:
    """Tell whether there is a checkpoint whose training has spent its whole budget."""
    return checkpoint.exists() and Checkpoint.load(checkpoint, lazily=True).loop.progress >= 1
