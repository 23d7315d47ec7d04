"""Training, as a generator of epoch results. It knows nothing of MLflow, Prefect or Optuna."""

import copy
import itertools
import math
import statistics
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import DataLoader

from defectflow.config.train_groups import BudgetSettings, CurveSettings
from defectflow.runtime import Inspector
from defectflow.training.batches import CACHE_BYTES, Batch, Batches
from defectflow.training.budget import WHOLE_STEPS, FixedBudget, OpenBudget, Position
from defectflow.training.checkpoint import Checkpoint, LoopState
from defectflow.training.devices import loader_processes
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.learning_rate import LearningRateCurve
from defectflow.training.mining import Miner
from defectflow.training.plan import TrainingData
from defectflow.training.ranks import ALONE, Ranks
from defectflow.training.sampler import CropRequest
from defectflow.training.trainer import Trainer
from defectflow.training.validation import Validator, fitness, torch_network

_SECONDS_BETWEEN_SAVES = 5


def train(
    training_data: TrainingData, checkpoint: Path, marks: Sequence[float] = (), ranks: Ranks = ALONE
) -> Generator[Epoch, None, None]:
    """Train, saving `checkpoint` every few seconds. If it exists, yield its epochs again and go on from it.

    The epochs in which progress passes one of `marks` are sure to be validated. Where several `ranks` train together,
    each calls this, and is given the same epochs.
    """
    saved = Checkpoint.load(checkpoint) if checkpoint.exists() else None
    if saved:
        yield from saved.loop.epochs
        if saved.loop.progress >= 1:
            return
    loop = _Loop(training_data, saved, ranks)
    saved_at = loop.state.seconds
    while loop.state.progress < 1:
        epoch = loop.run_epoch(marks)
        if ranks.leads and (epoch.validation or epoch.seconds - saved_at >= _SECONDS_BETWEEN_SAVES):
            loop.checkpoint().save(checkpoint)
            saved_at = epoch.seconds
        yield epoch


class _Steps(NamedTuple):
    """What an epoch's steps came to."""

    losses: dict[str, float]
    last_rate: float
    progress: float


class _Loop:
    """The pieces of one training, put together."""

    def __init__(self, training_data: TrainingData, saved: Checkpoint | None, ranks: Ranks = ALONE) -> None:
        plan = training_data.plan
        recipe = plan.recipe
        examples = training_data.training
        self.state = saved.loop if saved else LoopState()
        self._training_data = training_data
        self._ranks = ranks
        self._trainer = Trainer(
            plan, saved.trainer if saved else None, training_data.parent, training_data.teacher, ranks
        )
        self._curve = LearningRateCurve(
            recipe.only(CurveSettings),
            recipe.learning_rate,
            pretrained=not self._trainer.random_because,
            state=saved.curve if saved else None,
        )
        steps_per_epoch = plan.steps_per_epoch(len(examples))
        inherited = recipe.weights == "champion" and not training_data.has_more_to_learn
        whole_steps = WHOLE_STEPS if self._has_yet_to_prune else self.state.pruned_at
        self._budget: FixedBudget | OpenBudget = OpenBudget(steps_per_epoch, inherited, whole_steps=whole_steps)
        if recipe.epochs or recipe.minutes:
            self._budget = FixedBudget(recipe.only(BudgetSettings), steps_per_epoch, inherited)
        for count in range(1, len(self.state.epochs) + 1):
            self._budget = self._budget.after(self.state.epochs[:count])
        self._inspector = self._make_inspector()
        crop_pixels = plan.crop_pixels
        self._validator = Validator(training_data.validation, plan.card.input_size, crop_pixels * plan.batch_size)
        crops_per_epoch = plan.images_per_epoch(len(examples)) * plan.crops_per_image
        self._miner = Miner(examples, crops_per_epoch, crop_pixels / math.prod(plan.frame), recipe.seed)
        self._sampler = plan.sampler(examples)
        self._requests: list[CropRequest] = []  # refilled for each epoch, so that the loader keeps its processes
        self._loader = self._make_loader()

    def run_epoch(self, marks: Sequence[float]) -> Epoch:
        """Train for an epoch, then validate if that is due, and look for false alarms."""
        state = self.state
        origin = time.monotonic() - state.seconds  # when training would have begun, had it never been interrupted
        losses, rate, progress = self._take_steps(origin)
        self._curve.end_epoch(state.step, losses.get("loss", math.inf))
        if self._curve.should_stop(state.step) and not self._has_yet_to_prune:
            progress = 1.0

        marked = any(state.progress < mark <= progress for mark in (*marks, 1))
        due = marked or not state.epochs or self._validator.is_due(state.step, state.validated_at)
        scores = self._validate() if due else None
        if progress < 1:
            state.alarms |= self._ranks.by_leader(lambda: self._miner.false_alarms(self._inspector, len(state.epochs)))

        state.seconds = self._seconds_since(origin)
        epoch = Epoch(len(state.epochs) + 1, progress, state.seconds, rate, losses, scores)
        self._budget = self._budget.after([*state.epochs, epoch])
        if progress < 1 and isinstance(self._budget, OpenBudget):  # the score may have moved its end
            epoch = replace(epoch, progress=self._position(state.seconds).spent)
        state.epochs.append(epoch)
        state.cut_short = progress >= 1 and self._budget.cut_short(state.epochs)
        return state.epochs[-1]

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._trainer.state(), self._curve.state, self.state)

    @property
    def _has_yet_to_prune(self) -> bool:
        return self._training_data.plan.recipe.prune > 0 and not self._trainer.is_pruned

    def _take_steps(self, origin: float) -> _Steps:
        """Go through an epoch's batches, or as many as the budget has room for."""
        position = self._position(self.state.seconds)
        self._trainer.freeze(self._curve.start_epoch(position.on_curve))
        losses = []
        for images, targets in self._batches(position.on_curve):
            rate = self._curve.rate(self.state.step, position.on_curve)
            terms = self._trainer.step(images, targets, rate)
            if terms:
                losses.append(terms)
            self._trainer.average.follow(self.state.step - self.state.pruned_at)
            self.state.step += 1
            position = self._position(self._seconds_since(origin))
            if self._has_yet_to_prune and self._budget.is_time_to_prune(self.state.step, position):
                self._prune()
            if position.spent >= 1:
                break
        means = {name: statistics.fmean(terms[name] for terms in losses) for name in (losses[0] if losses else ())}
        return _Steps(means, rate, position.spent)

    def _prune(self) -> None:
        """Go on with a smaller network, which the whole one's scores and losses say nothing about."""
        self._trainer.prune(self._training_data.training)
        self._inspector = self._make_inspector()
        self._curve.state.lowest_loss = math.inf
        self.state.best_fitness = -math.inf
        self.state.pruned_at = self.state.step

    def _validate(self) -> ValidationScores:
        """Score the network, and keep its weights if none have done better."""
        state = self.state
        start = time.monotonic()
        scores = self._ranks.by_leader(lambda: self._validator.scores(self._inspector))
        if fitness(scores) >= state.best_fitness:
            state.best_fitness = fitness(scores)
            state.best_weights = copy.deepcopy(self._trainer.average.network.state_dict())
        state.validated_at = state.step
        state.validation_seconds = self._seconds_since(start)
        return scores

    def _seconds_since(self, start: float) -> float:
        """By the leader's clock, so that all ranks take the same steps at the same rates."""
        return self._ranks.by_leader(lambda: time.monotonic() - start)

    def _position(self, seconds: float) -> Position:
        return self._budget.position(self.state.step, seconds + self.state.validation_seconds)

    def _batches(self, progress: float) -> Iterator[Batch]:
        calm = progress > 1 - self._training_data.plan.recipe.calm_share
        requests = self._sampler.requests(len(self.state.epochs), self.state.alarms, calm)
        self._requests[:] = map(self._ranks.share_of, requests)
        return itertools.chain.from_iterable(self._loader)

    def _make_inspector(self) -> Inspector:
        return Inspector(self._training_data.plan.training_card(), torch_network(self._trainer.average.network))

    def _make_loader(self) -> DataLoader[list[Batch]]:
        device = self._trainer.device
        workers = math.ceil(loader_processes(device) / self._ranks.count)
        cache_bytes = CACHE_BYTES // (max(workers, 1) * self._ranks.count)
        return DataLoader(
            Batches(self._training_data.training, self._training_data.plan, cache_bytes),
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            pin_memory=workers > 0 and device.type == "cuda",
            persistent_workers=workers > 0,
        )
