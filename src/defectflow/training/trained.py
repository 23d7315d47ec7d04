"""What a finished training hands on."""

from dataclasses import dataclass
from pathlib import Path

import torch

from defectflow.training import loop
from defectflow.training.epochs import Epoch
from defectflow.training.plan import TrainingData


@dataclass(frozen=True)
class TrainedModel:
    """A training's result: what it learned from, how it went, and where its weights are."""

    training_data: TrainingData
    checkpoint: Path
    start: str
    """What the backbone started from, in words, such as "pretrained weights"."""
    epochs: tuple[Epoch, ...]

    def network(self) -> torch.nn.Module:
        """Load the network with the weights of the epoch that did best on validation."""
        return loop.best_network(self.training_data.plan, self.checkpoint)
