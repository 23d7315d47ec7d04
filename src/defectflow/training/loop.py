"""Training, as a generator of epoch results."""

import copy
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from defectflow.data.parts import Part
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.files import staged
from defectflow.models.detector import Detector
from defectflow.params import TrainParams
from defectflow.runtime import Inspector
from defectflow.runtime.batch import WORKERS
from defectflow.runtime.detections import MIN_SCORE
from defectflow.training.batches import CACHE_BYTES, Batches
from defectflow.training.plan import Plan
from defectflow.training.trainer import Trainer

_WARM_UP_STEPS = 30
_LAST_RATE = 0.02  # of the first
_TRAINED_PER_VALIDATED = 6  # pixels, which keeps validation under a tenth of the time

Epoch = dict[str, float]
"""`epoch`, `progress` from 0 to 1, `seconds` so far, the losses, and `val_` metrics if it was validated."""


@dataclass
class _State:
    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    validated_at: int = 0
    best_fitness: float = -math.inf
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return bool(self.history) and self.history[-1]["progress"] >= 1


def train(
    training: Sequence[Part], validation: Sequence[Part], plan: Plan, params: TrainParams, checkpoint: Path
) -> Iterator[Epoch]:
    """Train, saving `checkpoint` after each epoch. If it exists, yield its epochs again and go on from it."""
    saved = torch.load(checkpoint, "cpu") if checkpoint.exists() else None
    state = _State(**saved["state"]) if saved else _State()
    yield from list(state.history)
    if state.finished:
        return
    trainer = Trainer(plan, params, saved)
    workers = WORKERS if trainer.device.type == "cuda" else 0
    batches = Batches(training, plan, params, CACHE_BYTES // max(workers, 1))
    steps = itertools.count(state.step)
    loader = iter(DataLoader(batches, batch_size=None, sampler=steps, num_workers=workers, pin_memory=workers > 0))
    pixels = sum(plan.card.input_size**2 * min(p.width, p.height) / max(p.width, p.height) for p in validation)
    steps_between = _TRAINED_PER_VALIDATED * pixels / (math.prod(plan.crop) * params.batch_size)

    def progress(seconds: float) -> float:
        by_steps = state.step / (plan.epochs * batches.per_epoch) if plan.epochs else 0
        by_time = (seconds + state.validation_seconds) / (60 * params.minutes) if params.minutes else 0
        return min(max(by_steps, by_time), 1.0)

    while not state.finished:
        start = time.monotonic() - state.seconds
        losses: list[dict[str, float]] = []
        done = progress(state.seconds)
        for images, targets in itertools.islice(loader, batches.per_epoch):
            rate = params.learning_rate * min((state.step + 1) / _WARM_UP_STEPS, 1 - (1 - _LAST_RATE) * done)
            losses += filter(None, [trainer.step(images, targets, rate)])
            state.step += 1
            if (done := progress(time.monotonic() - start)) >= 1:
                break
        epoch = {"epoch": len(state.history) + 1, "progress": done, "learning_rate": rate}
        epoch |= {name: statistics.fmean(step[name] for step in losses) for name in next(iter(losses), {})}
        if done >= 1 or not state.history or state.step - state.validated_at >= steps_between:
            epoch |= _validate(trainer, validation, state)
        state.seconds = time.monotonic() - start
        state.history.append(epoch | {"seconds": state.seconds})
        with staged(checkpoint) as draft:
            torch.save({"state": vars(state), "recipe": asdict(plan.recipe), **trainer.state_dict()}, draft)
        yield state.history[-1]


def best_network(plan: Plan, checkpoint: Path) -> Detector:
    """With the weights of the epoch that did best on validation."""
    saved = torch.load(checkpoint, "cpu")
    network = Detector(plan.recipe, len(plan.card.classes), "random", saved["frozen"])
    network.load_state_dict(saved["state"]["best"])
    return network.eval()


def _validate(trainer: Trainer, parts: Sequence[Part], state: _State) -> Epoch:
    start, card = time.monotonic(), trainer.plan.card
    trainer.network.eval()
    inspector = Inspector(card, trainer.forward)
    inspections = [inspector.inspect(part.path, min_score=MIN_SCORE) for part in parts]
    trainer.network.train()
    metrics = Metrics(Evidence.gather(parts, card.good_classes, card, inspections))
    scores = {"val_map50": metrics.map50 or 0.0, "val_map50_95": metrics.map50_95 or 0.0}
    fitness = float(np.nan_to_num(sum(scores.values()), nan=-1))
    if fitness >= state.best_fitness:
        state.best_fitness, state.best = fitness, copy.deepcopy(trainer.network.state_dict())
    state.validated_at, state.validation_seconds = state.step, time.monotonic() - start
    return scores
