"""Training, as a generator of epoch results. It knows nothing of MLflow, Prefect or Optuna."""

import copy
import itertools
import math
import statistics
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import DataLoader

from defectflow.config.train_groups import BudgetSettings, CurveSettings
from defectflow.runtime import Inspector
from defectflow.training.batches import CACHE_BYTES, Batch, Batches
from defectflow.training.budget import Budget
from defectflow.training.checkpoint import Checkpoint, LoopState
from defectflow.training.devices import loader_processes
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.learning_rate import LearningRateCurve
from defectflow.training.mining import Miner
from defectflow.training.plan import TrainingData
from defectflow.training.sampler import CropRequest, crop_requests
from defectflow.training.trainer import Trainer
from defectflow.training.validation import Validator, fitness, torch_network


def train(training_data: TrainingData, checkpoint: Path, marks: Sequence[float] = ()) -> Generator[Epoch, None, None]:
    """Train, saving `checkpoint` after each epoch. If it exists, yield its epochs again and go on from it.

    The epochs in which progress passes one of `marks` are sure to be validated.
    """
    saved = Checkpoint.load(checkpoint) if checkpoint.exists() else None
    if saved:
        yield from saved.loop.epochs
        if saved.loop.progress >= 1:
            return
    loop = _Loop(training_data, saved)
    while loop.state.progress < 1:
        epoch = loop.run_epoch(marks)
        loop.checkpoint().save(checkpoint)
        yield epoch


class _Steps(NamedTuple):
    """What an epoch's steps came to."""

    losses: dict[str, float]
    last_rate: float
    progress: float


class _Loop:
    """The pieces of one training, put together."""

    def __init__(self, training_data: TrainingData, saved: Checkpoint | None) -> None:
        plan = training_data.plan
        recipe = plan.recipe
        examples = training_data.training
        self.state = saved.loop if saved else LoopState()
        self._training_data = training_data
        self._trainer = Trainer(plan, saved.trainer if saved else None)
        self._curve = LearningRateCurve(
            recipe.only(CurveSettings),
            recipe.learning_rate,
            pretrained=not self._trainer.random_because,
            state=saved.curve if saved else None,
        )
        steps_per_epoch = math.ceil(len(examples) / plan.batch_size) * plan.crops_per_image
        self._budget = Budget(recipe.only(BudgetSettings), steps_per_epoch)
        self._inspector = Inspector(plan.training_card(), torch_network(self._trainer.network))
        crop_pixels = math.prod(plan.crop)
        self._validator = Validator(training_data.validation, plan.card.input_size, crop_pixels * plan.batch_size)
        self._miner = Miner(examples, plan.crops_per_image, crop_pixels / math.prod(plan.frame), recipe.seed)
        self._requests: list[CropRequest] = []  # refilled for each epoch, so that the loader keeps its processes
        self._loader = self._make_loader()

    def run_epoch(self, marks: Sequence[float]) -> Epoch:
        """Train for an epoch, then validate if that is due, and look for false alarms."""
        state = self.state
        origin = time.monotonic() - state.seconds  # when training would have begun, had it never been interrupted
        losses, rate, progress = self._take_steps(origin)
        self._curve.end_epoch(state.step, losses.get("loss", math.inf))
        if self._curve.should_stop(state.step):
            progress = 1.0

        self._trainer.network.eval()
        marked = any(state.progress < mark <= progress for mark in (*marks, 1))
        due = marked or not state.epochs or self._validator.is_due(state.step, state.validated_at)
        scores = self._validate() if due else None
        if progress < 1:
            state.alarms |= self._miner.false_alarms(self._inspector, len(state.epochs))
        self._trainer.network.train()

        state.seconds = time.monotonic() - origin
        state.epochs.append(Epoch(len(state.epochs) + 1, progress, state.seconds, rate, losses, scores))
        return state.epochs[-1]

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._trainer.state(), self._curve.state, self.state)

    def _take_steps(self, origin: float) -> _Steps:
        """Go through an epoch's batches, or as many as the budget has room for."""
        progress = self._progress(self.state.seconds)
        self._trainer.network.backbone.freeze(self._curve.start_epoch(progress))
        losses = []
        for images, targets in self._batches(progress):
            rate = self._curve.rate(self.state.step, progress)
            terms = self._trainer.step(images, targets, rate)
            if terms:
                losses.append(terms)
            self.state.step += 1
            progress = self._progress(time.monotonic() - origin)
            if progress >= 1:
                break
        means = {name: statistics.fmean(terms[name] for terms in losses) for name in (losses[0] if losses else ())}
        return _Steps(means, rate, progress)

    def _validate(self) -> ValidationScores:
        """Score the network, and keep its weights if none have done better."""
        state = self.state
        start = time.monotonic()
        scores = self._validator.scores(self._inspector)
        if fitness(scores) >= state.best_fitness:
            state.best_fitness = fitness(scores)
            state.best_weights = copy.deepcopy(self._trainer.network.state_dict())
        state.validated_at = state.step
        state.validation_seconds = time.monotonic() - start
        return scores

    def _progress(self, seconds: float) -> float:
        return self._budget.progress(self.state.step, seconds + self.state.validation_seconds)

    def _batches(self, progress: float) -> Iterator[Batch]:
        plan = self._training_data.plan
        self._requests[:] = crop_requests(
            len(self._training_data.training),
            plan.batch_size,
            plan.recipe.seed,
            epoch=len(self.state.epochs),
            alarms=self.state.alarms,
            calm=progress > 1 - plan.recipe.calm_share,
        )
        return itertools.chain.from_iterable(self._loader)

    def _make_loader(self) -> DataLoader[list[Batch]]:
        device = self._trainer.device
        workers = loader_processes(device)
        return DataLoader(
            Batches(self._training_data.training, self._training_data.plan, CACHE_BYTES // max(workers, 1)),
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            pin_memory=workers > 0 and device.type == "cuda",
            persistent_workers=workers > 0,
        )
