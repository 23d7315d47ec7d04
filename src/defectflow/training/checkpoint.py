"""The file from which an interrupted training goes on exactly as if it had not been."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.optim.optimizer import StateDict

from defectflow.files import staged
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.learning_rate import CurveState
from defectflow.training.sampler import Boxes


@dataclass(frozen=True)
class TrainerState:
    """The network and its optimisers after the last step."""

    weights: dict[str, Tensor]
    average: dict[str, Tensor]
    optimisers: list[StateDict]
    random_because: str | None
    """Why the backbone started from random weights, or None if it started from pretrained ones."""
    is_pruned: bool


@dataclass
class LoopState:
    """How far training has come, and the best that it has found."""

    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    """How long the last validation took. The budget keeps that much back for the final one."""
    validated_at: int = 0
    """The step of the last validation."""
    pruned_at: int = 0
    """The step after which this training pruned the network, if it has."""
    best_fitness: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    cut_short: bool = False
    """Whether more time would have helped, once training has ended."""
    alarms: dict[int, Boxes] = field(default_factory=dict)
    """The latest false alarms in each training image that was searched, by its index."""

    @property
    def progress(self) -> float:
        """The share of the budget that the finished epochs have spent."""
        return self.epochs[-1].progress if self.epochs else 0


@dataclass(frozen=True)
class Checkpoint:
    """Everything that changes during training, as it is between two epochs."""

    trainer: TrainerState
    curve: CurveState
    loop: LoopState

    def save(self, path: Path) -> None:
        """Write the file in one step, with tensors and plain values only, so that reading it runs no code."""
        loop = vars(self.loop) | {"epochs": [asdict(epoch) for epoch in self.loop.epochs]}
        with staged(path) as draft:
            torch.save({"trainer": vars(self.trainer), "curve": vars(self.curve), "loop": loop}, draft)

    @classmethod
    def load(cls, path: Path, lazily: bool = False) -> Self:
        """Read a checkpoint onto the CPU. `lazily`, a tensor is read only when it is used."""
        stored = torch.load(path, "cpu", weights_only=True, mmap=lazily)
        epochs = []
        for epoch in stored["loop"].pop("epochs"):
            scores = epoch.pop("validation")
            epochs.append(Epoch(**epoch, validation=ValidationScores(**scores) if scores else None))
        loop = LoopState(**stored["loop"], epochs=epochs)
        return cls(TrainerState(**stored["trainer"]), CurveState(**stored["curve"]), loop)
