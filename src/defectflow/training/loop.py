"""Training, as a generator of epoch results."""

import copy
import itertools
import math
import statistics
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.files import staged
from defectflow.runtime import Inspector
from defectflow.runtime.detections import MIN_SCORE
from defectflow.training.batches import CACHE_BYTES, Batches, Boxes, Request
from defectflow.training.devices import loader_processes
from defectflow.training.mining import false_alarms
from defectflow.training.plan import Plan, TrainingData
from defectflow.training.schedule import Schedule
from defectflow.training.trainer import Trainer, torch_network

_TRAINED_PER_VALIDATED = 20  # pixels, which keeps validation to a thirtieth of the time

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
    alarms: dict[int, Boxes] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return bool(self.history) and self.history[-1]["progress"] >= 1


def train(training_data: TrainingData, checkpoint: Path, marks: Sequence[float] = ()) -> Generator[Epoch, None, None]:
    """Train, saving `checkpoint` after each epoch. If it exists, yield its epochs again and go on from it.

    The epochs in which progress passes one of `marks` are sure to be validated.
    """
    training, validation, plan = training_data.training, training_data.validation, training_data.plan
    saved = torch.load(checkpoint, "cpu") if checkpoint.exists() else None
    state, recipe = _State(**saved["state"]) if saved else _State(), plan.recipe
    yield from list(state.history)
    if state.finished:
        return
    trainer = Trainer(plan, saved)
    schedule = Schedule(recipe, pretrained=not trainer.random_because, **(saved["schedule"] if saved else {}))
    workers = loader_processes(trainer.device)
    batches = Batches(training, plan, CACHE_BYTES // max(workers, 1))
    requests: list[Request] = []
    pinned = workers > 0 and trainer.device.type == "cuda"
    loader = DataLoader(
        batches, None, sampler=requests, num_workers=workers, pin_memory=pinned, persistent_workers=workers > 0
    )
    inspector = Inspector(plan.training_card(), torch_network(trainer.network))
    pixels = sum(plan.card.input_size**2 * min(p.width, p.height) / max(p.width, p.height) for p in validation)
    steps_between = _TRAINED_PER_VALIDATED * pixels / (math.prod(plan.crop) * plan.batch_size)

    def progress(seconds: float) -> float:
        by_steps = state.step / (recipe.epochs * batches.per_epoch) if recipe.epochs else 0
        by_time = (seconds + state.validation_seconds) / (60 * recipe.minutes) if recipe.minutes else 0
        return min(max(by_steps, by_time), 1.0)

    while not state.finished:
        start = time.monotonic() - state.seconds
        losses: list[dict[str, float]] = []
        done, before = progress(state.seconds), state.history[-1]["progress"] if state.history else 0
        trainer.freeze(whole_backbone=schedule.start_epoch(done))
        requests[:] = batches.requests(len(state.history), state.alarms, calm=done > 1 - recipe.calm_share)
        for images, targets in itertools.chain.from_iterable(loader):
            rate = schedule.rate(state.step, done)
            losses += filter(None, [trainer.step(images, targets, rate)])
            state.step += 1
            if (done := progress(time.monotonic() - start)) >= 1:
                break
        epoch = {name: statistics.fmean(step[name] for step in losses) for name in next(iter(losses), {})}
        if schedule.should_stop(state.step, epoch.get("loss", math.inf)):
            done = 1.0
        trainer.network.eval()
        marked = any(before < mark <= done for mark in (*marks, 1))
        # Early on, the score moves fast and people watch it, so the gaps start small and grow.
        gap = min(steps_between, max(steps_between / 8, 2 * state.validated_at))
        if marked or not state.history or state.step - state.validated_at >= gap:
            epoch |= _validate(inspector, trainer.network, validation, state)
        if done < 1:
            state.alarms |= false_alarms(inspector, training, plan, len(state.history))
        trainer.network.train()
        state.seconds = time.monotonic() - start
        epoch |= {"epoch": len(state.history) + 1, "progress": done, "learning_rate": rate, "seconds": state.seconds}
        state.history.append(epoch)
        with staged(checkpoint) as draft:
            progress_so_far = {"state": vars(state), "schedule": schedule.state_dict(), **trainer.state_dict()}
            torch.save({"recipe": recipe.model_dump(), "anchors": plan.anchors, **progress_so_far}, draft)
        yield epoch


def best_network(plan: Plan, checkpoint: Path) -> torch.nn.Module:
    """With the weights of the epoch that did best on validation."""
    network = plan.network("random")
    network.load_state_dict(torch.load(checkpoint, "cpu", mmap=True)["state"]["best"])
    return network.eval()


def starting_point(checkpoint: Path) -> str:
    """In words, what the backbone started from."""
    because = torch.load(checkpoint, "cpu", mmap=True)["random_because"]
    return f"random weights, since {because}" if because else "pretrained weights"


def _validate(inspector: Inspector, network: torch.nn.Module, examples: Sequence[Example], state: _State) -> Epoch:
    start, card = time.monotonic(), inspector.card
    inspections = [inspector.inspect(example.path, min_score=MIN_SCORE) for example in examples]
    metrics = Metrics(Evidence.gather(examples, card.good_classes, card, inspections))
    scores = {"val_map50": metrics.map50 or 0.0, "val_map50_95": metrics.map50_95 or 0.0}
    fitness = float(np.nan_to_num(sum(scores.values()), nan=-1))
    if fitness >= state.best_fitness:
        state.best_fitness, state.best = fitness, copy.deepcopy(network.state_dict())
    state.validated_at, state.validation_seconds = state.step, time.monotonic() - start
    return scores
