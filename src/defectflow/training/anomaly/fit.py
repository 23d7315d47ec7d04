"""Fitting a patch network: the bank from good parts, and for an OK/NG model the head from NG parts too."""

import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from defectflow.config.train_groups import BudgetSettings
from defectflow.data.examples import Example
from defectflow.models.patch_network import CHANNELS, STRIDE, PatchNetwork
from defectflow.training.anomaly.bank import BankBuilder
from defectflow.training.anomaly.features import View, by_turns, features_of
from defectflow.training.anomaly.head import BATCH, Bags, best_share, suspect_patches, train_head
from defectflow.training.anomaly.plan import PatchPlan

_MOST_GOOD = 1000  # images that the bank is chosen from; more no longer change it much
_MOST_HELD_OUT = 300  # images of each verdict, for the limit and the head's share
_FEWEST = 32  # images that are read however short the time is
_READING = 0.7  # of train.minutes
_ENOUGH_VIEWS = 300  # of each verdict; with fewer images, the head learns from mirrored ones too
_MIRRORS = ((), (1,), (0,), (0, 1))
_STEPS = 1000  # the fewest that the head takes without train.epochs
_EPOCHS = 15  # and the fewest passes
_LOWEST_LIMIT = -6.0  # as a logit: about half the bank's own spacing, for held-out images that are all but copies


@dataclass(frozen=True)
class FitData:
    """The examples that a patch network learns from, and its plan for them. The test split is never among them."""

    training: list[Example]
    validation: list[Example]
    good_classes: tuple[str, ...]
    plan: PatchPlan

    def good(self, examples: Sequence[Example]) -> list[Example]:
        """Return the good examples, groups by turns."""
        return by_turns([each for each in examples if not each.is_defective(self.good_classes)])

    def defective(self, examples: Sequence[Example]) -> list[Example]:
        """Return the defective examples, groups by turns."""
        return by_turns([each for each in examples if each.is_defective(self.good_classes)])


@dataclass(frozen=True)
class FitSettings:
    """The `train` settings that decide a patch network's weights."""

    budget: BudgetSettings
    """Its minutes are a limit, and its epochs are the head's. The bank takes one pass."""
    seed: int
    weights: str
    flips: bool


def fit(
    data: FitData, settings: FitSettings, device: torch.device, scratch: Path, show: Callable[[int, int], None]
) -> PatchNetwork:
    """Fit the planned network. `show` is told how many images have been read, and how many there are."""
    with torch.random.fork_rng([]), tempfile.TemporaryFile(dir=scratch) as file:
        torch.manual_seed(settings.seed)
        network = data.plan.network(settings.weights).to(device)
        start = time.monotonic()
        seconds = 60 * (settings.budget.minutes or math.inf)
        views = _views(data, settings.flips)
        # The head's patches are kept on disk, since every image counts and there may be many thousands.
        grid = (data.plan.shape[0] // STRIDE, data.plan.shape[1] // STRIDE)
        stored = len(views) if network.head else 1
        kept = torch.from_numpy(np.memmap(file, np.float16, "w+", shape=(stored, CHANNELS, *grid[::-1])))
        builder = BankBuilder(network)
        read = 0
        for view, features in zip(views, features_of(network, data.plan, views), strict=True):
            if not view.mirrored and not view.example.is_defective(data.good_classes):
                builder.add(features)
            if network.head:
                kept[read] = features[0]
            read += 1
            show(read, len(views))
            if read >= _FEWEST and time.monotonic() - start > _READING * seconds:
                break
        builder.finish()
        if network.head:
            bags = _bags(network, data, views[:read], kept[:read], grid)
            train_head(network.head, bags, _progress(settings.budget.epochs, read, (1 - _READING) * seconds))
        _calibrate(network, data)
    return network.cpu()


def _views(data: FitData, flips: bool) -> list[View]:
    """The views to learn from, good and NG by turns, and the mirrored ones last."""
    good = data.good(data.training)
    if data.plan.card.kind == "good-parts":
        return [View(example) for example in good[:_MOST_GOOD]]
    defective = data.defective(data.training)
    ordered = [example for pair in itertools.zip_longest(good, defective) for example in pair if example]
    copies = math.ceil(_ENOUGH_VIEWS / min(len(good), len(defective))) if flips else 1
    # Both verdicts are mirrored, or being mirrored would tell them apart.
    mirrored = [View(example, axes) for axes in _MIRRORS[1:copies] for example in ordered[: 2 * _ENOUGH_VIEWS]]
    return [View(example) for example in ordered] + mirrored


def _bags(network: PatchNetwork, data: FitData, views: list[View], features: Tensor, grid: tuple[int, int]) -> Bags:
    """Turn stored features into patches, in their place."""
    patches = features.view(len(views), -1, CHANNELS)
    for row in range(len(views)):
        patches[row] = network.patches(features[row, None].to(network.mean))[0]
    suspect = torch.stack([suspect_patches(view, data.good_classes, grid) for view in views])
    return Bags(patches, suspect, torch.tensor([view.example.is_defective(data.good_classes) for view in views]))


def _progress(epochs: int | None, images: int, seconds: float) -> Callable[[int], float]:
    """Return the share of the head's budget that a number of steps have spent, from now on."""
    steps_per_epoch = math.ceil(images / BATCH)
    total = epochs * steps_per_epoch if epochs else max(_STEPS, _EPOCHS * steps_per_epoch)
    start = time.monotonic()
    return lambda steps: max(steps / total, (time.monotonic() - start) / seconds)


def _calibrate(network: PatchNetwork, data: FitData) -> None:
    """Give the worst held-out good image the bank's score of 0.5, and weigh the head against the bank."""
    good = data.good(data.validation)[:_MOST_HELD_OUT]
    defective = data.defective(data.validation)[:_MOST_HELD_OUT] if network.head else []
    bank = []
    head = []
    for patches in _patches(network, data.plan, good + defective):
        bank.append(network.bank(patches).cpu())
        if network.head:
            head.append(network.head(patches).cpu())
    logits = torch.cat(bank)
    worst = max(float(logits[: len(good)].max()), _LOWEST_LIMIT) if good else 0.0
    network.bank.set_limit(worst)
    if network.head:
        network.head.share.fill_(best_share(logits - worst, torch.cat(head), torch.arange(len(logits)) >= len(good)))


def _patches(network: PatchNetwork, plan: PatchPlan, examples: Sequence[Example]) -> Iterator[Tensor]:
    return map(network.patches, features_of(network, plan, map(View, examples)))
