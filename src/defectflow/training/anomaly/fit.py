"""Fitting a patch network: the bank from good parts, and for an OK/NG model the head from NG parts too."""

import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from defectflow.config.train_groups import BudgetSettings
from defectflow.data.examples import Example
from defectflow.models.patch_network import CHANNELS, STRIDE, NgHead, PatchNetwork
from defectflow.training.anomaly.bank import BankBuilder
from defectflow.training.anomaly.features import View, by_turns, features_of
from defectflow.training.anomaly.head import BATCH, Bags, best_share, suspect_patches, train_head
from defectflow.training.anomaly.held_out import Logits, strays
from defectflow.training.anomaly.plan import PatchPlan

_MOST_GOOD = 1000  # images that the bank is chosen from; more no longer change it much
_MOST_HELD_OUT = 300  # images of each verdict, for the limit and the head's share
_FEWEST = 32  # images that are read however short the time is
_READING = 0.7  # of train.minutes
_ENOUGH_VIEWS = 300  # of each verdict; with fewer images, the head learns from mirrored ones too
_MIRRORS = ((), (1,), (0,), (0, 1))
_STEPS = 1000  # the fewest that the head takes without train.epochs
_EPOCHS = 15  # and the fewest passes
_USUAL_LIMIT = 0.97  # the share of held-out good images that score under 0.5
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


class Fit(NamedTuple):
    """A fitted network, and how it scores good images whose parts it has not learned."""

    network: PatchNetwork
    held_out: Logits
    """Of validation images, and of training ones with their own part left out. Empty for an OK/NG network."""


def fit(
    data: FitData, settings: FitSettings, device: torch.device, scratch: Path, show: Callable[[int, int], None]
) -> Fit:
    """Fit the planned network. `show` is told how many images have been read, and how many there are."""
    with torch.random.fork_rng([]), tempfile.TemporaryFile(dir=scratch) as file:
        torch.manual_seed(settings.seed)
        network = data.plan.network(settings.weights).to(device)
        start = time.monotonic()
        seconds = 60 * (settings.budget.minutes or math.inf)
        views = _views(data, settings.flips)
        # The features are kept on disk, since every image counts and there may be many thousands.
        grid = (data.plan.shape[0] // STRIDE, data.plan.shape[1] // STRIDE)
        kept = torch.from_numpy(np.memmap(file, np.float16, "w+", shape=(len(views), CHANNELS, *grid[::-1])))
        builder = BankBuilder(network)
        read = 0
        for view, features in zip(views, features_of(network, data.plan, views), strict=True):
            if not view.mirrored and not view.example.is_defective(data.good_classes):
                builder.add(features, view.example.group)
            kept[read] = features[0]
            read += 1
            show(read, len(views))
            if read >= _FEWEST and time.monotonic() - start > _READING * seconds:
                break
        builder.finish()
        if network.head:
            bags = _bags(network, data, views[:read], kept[:read], grid)
            train_head(network.head, bags, _progress(settings.budget.epochs, read, (1 - _READING) * seconds))
            _weigh_head(network, network.head, data)
            return Fit(network.cpu(), {})
        held_out = _hold_out(network, builder, data, views[:read], kept[:read])
    return Fit(network.cpu(), held_out)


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


def _hold_out(
    network: PatchNetwork, builder: BankBuilder, data: FitData, views: list[View], features: Tensor
) -> Logits:
    """Score every good part as a new one, and take the strays out of the bank, which would pass their defects."""
    logits = {
        example.digest: builder.left_out_logit(own[None].to(network.mean), example.group)
        for (example, _), own in zip(views, features, strict=True)
    }
    logits = {digest: logit for digest, logit in logits.items() if math.isfinite(logit)}  # or no other part is there
    if unwanted := strays(logits, data.training):
        builder.finish(without={example.group for example in unwanted})
    good = data.good(data.validation)[:_MOST_HELD_OUT]
    for example, patches in zip(good, _patches(network, data.plan, good), strict=True):
        logits[example.digest] = float(network.bank(patches).max())
    limit = _set_limit(network, list(logits.values()))
    return {digest: logit - limit for digest, logit in logits.items()}


def _set_limit(network: PatchNetwork, good: list[float]) -> float:
    """Give all but the worst few of these logits a score under 0.5. Return by how much every logit falls."""
    limit = max(float(np.quantile(good, _USUAL_LIMIT, method="lower")), _LOWEST_LIMIT) if good else 0.0
    network.bank.set_limit(limit)
    return limit


def _weigh_head(network: PatchNetwork, head: NgHead, data: FitData) -> None:
    """Set the bank's limit on validation, and weigh the head against the bank."""
    good = data.good(data.validation)[:_MOST_HELD_OUT]
    examples = good + data.defective(data.validation)[:_MOST_HELD_OUT]
    pairs = [(network.bank(patches), head(patches)) for patches in _patches(network, data.plan, examples)]
    by_bank, by_head = (torch.cat(logits).cpu() for logits in zip(*pairs, strict=True))
    limit = _set_limit(network, by_bank[: len(good)].amax(1).tolist())
    head.share.fill_(best_share(by_bank - limit, by_head, torch.arange(len(examples)) >= len(good)))


def _patches(network: PatchNetwork, plan: PatchPlan, examples: Sequence[Example]) -> Iterator[Tensor]:
    return map(network.patches, features_of(network, plan, map(View, examples)))
