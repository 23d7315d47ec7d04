"""Fitting a patch network: the bank and one head from good parts, and for an OK/NG model another from NG parts."""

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
from defectflow.models.patch_network import CHANNELS, Head, PatchNetwork, supported, unusual
from defectflow.training.anomaly.bank import BankBuilder
from defectflow.training.anomaly.features import View, by_turns, features_of
from defectflow.training.anomaly.flaw_head import Lessons, painted_patches
from defectflow.training.anomaly.head import BATCH, Bags, best_share, suspect_patches, train_head
from defectflow.training.anomaly.held_out import Logits, strays
from defectflow.training.anomaly.plan import PatchPlan

_MOST_GOOD = 1000  # images that the bank is chosen from; more no longer change it much
_MOST_HELD_OUT = 300  # images of each verdict, for the limit and the head's share
_FEWEST = 32  # images that are read however short the time is
_READING = 0.55  # of train.minutes, when reading ends
_PAINTING = 0.7  # and when painting flaws does
_FOLDS = 3  # of the training parts, each of which is scored by a head that has learned from the others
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
        shape = (len(views), CHANNELS, *data.plan.grid[::-1])
        kept = torch.from_numpy(np.memmap(file, np.float16, "w+", shape=shape))
        builder = BankBuilder(network)
        rows = []  # of the good images as they are
        read = 0
        for view, features in zip(views, features_of(network, data.plan, views), strict=True):
            if not view.mirrored and not view.example.is_defective(data.good_classes):
                builder.add(features, view.example.group)
                rows.append(read)
            kept[read] = features[0]
            read += 1
            show(read, len(views))
            if read >= _FEWEST and time.monotonic() - start > _READING * seconds:
                break
        builder.finish()
        patches = _as_patches(network, kept[:read])
        good = [views[row].example for row in rows]
        flaws = painted_patches(network, data.plan, good, settings.seed, start + _PAINTING * seconds)
        lessons = Lessons(good, patches, rows, flaws)
        if network.ng_head:
            network.flaw_head = lessons.head()
            progress = _progress(settings.budget.epochs, read, (1 - _PAINTING) * seconds)
            train_head(network.ng_head, _bags(data, views[:read], patches), progress)
            _weigh_ng_head(network, network.ng_head, data)
            return Fit(network.cpu(), {})
        held_out = _hold_out(network, builder, data, lessons)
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


def _as_patches(network: PatchNetwork, features: Tensor) -> Tensor:
    """Turn stored features into patches, in their place."""
    patches = features.view(len(features), -1, CHANNELS)
    for row in range(len(features)):
        patches[row] = network.patches(features[row, None].to(network.mean))[0]
    return patches


def _bags(data: FitData, views: list[View], patches: Tensor) -> Bags:
    suspect = torch.stack([suspect_patches(view, data.good_classes, data.plan.grid) for view in views])
    return Bags(patches, suspect, torch.tensor([view.example.is_defective(data.good_classes) for view in views]))


def _progress(epochs: int | None, images: int, seconds: float) -> Callable[[int], float]:
    """Return the share of the head's budget that a number of steps have spent, from now on."""
    steps_per_epoch = math.ceil(images / BATCH)
    total = epochs * steps_per_epoch if epochs else max(_STEPS, _EPOCHS * steps_per_epoch)
    start = time.monotonic()
    return lambda steps: max(steps / total, (time.monotonic() - start) / seconds)


def _hold_out(network: PatchNetwork, builder: BankBuilder, data: FitData, lessons: Lessons) -> Logits:
    """Train the head, and score every good part as a new one. Strays teach nothing, or their defects would pass."""

    def patches_at(row: int) -> Tensor:
        return lessons.patches[row, None].to(network.mean)

    groups = list(dict.fromkeys(example.group for example in lessons.examples))
    left_out = list(zip(lessons.examples, lessons.rows, strict=True)) if len(groups) > 1 else []
    distances = {each.digest: builder.left_out_logits(patches_at(row), each.group) for each, row in left_out}
    worst = {digest: float(supported(logits).max()) for digest, logits in distances.items()}
    unwanted = {example.group for example in strays(worst, data.training)}
    if unwanted:
        builder.finish(without=unwanted)
    network.flaw_head = lessons.head(unwanted)
    folds = [set(groups[fold::_FOLDS]) for fold in range(min(_FOLDS, len(groups)) if left_out else 0)]
    heads: dict[str, Head] = {}
    for fold in folds:
        heads |= dict.fromkeys(fold, lessons.head(unwanted | fold))
    pairs = {each.digest: (distances[each.digest], heads[each.group](patches_at(row))) for each, row in left_out}
    good = data.good(data.validation)[:_MOST_HELD_OUT]
    for example, patches in zip(good, _patches(network, data.plan, good), strict=True):
        pairs[example.digest] = (network.bank(patches), network.flaw_head(patches))
    if not pairs:
        return {}
    by_bank, by_head = map(torch.cat, zip(*pairs.values(), strict=True))
    return dict(zip(pairs, _set_limits(network, by_bank, by_head, len(pairs)).amax(1).tolist(), strict=True))


def _set_limits(network: PatchNetwork, by_bank: Tensor, by_head: Tensor, good: int) -> Tensor:
    """Give all but the worst few of the first `good` images a score under 0.5. Return every image's new logits."""

    def usual_limit(logits: Tensor) -> float:
        return float(supported(logits[:good]).amax(1).quantile(_USUAL_LIMIT, interpolation="lower")) if good else 0.0

    bank_limit = max(usual_limit(by_bank), _LOWEST_LIMIT)
    network.bank.set_limit(bank_limit)
    network.flaw_head.limit.fill_(usual_limit(by_head))
    return unusual(by_bank - bank_limit, by_head - network.flaw_head.limit)


def _weigh_ng_head(network: PatchNetwork, head: Head, data: FitData) -> None:
    """Set the limits on validation, and weigh what NG parts have taught against what good ones have."""
    good = data.good(data.validation)[:_MOST_HELD_OUT]
    examples = good + data.defective(data.validation)[:_MOST_HELD_OUT]
    logits = [
        (network.bank(patches), network.flaw_head(patches), supported(head(patches)))
        for patches in _patches(network, data.plan, examples)
    ]
    by_bank, by_flaws, by_ng = map(torch.cat, zip(*logits, strict=True))
    by_good = _set_limits(network, by_bank, by_flaws, len(good))
    network.ng_share.fill_(best_share(by_good.cpu(), by_ng.cpu(), torch.arange(len(examples)) >= len(good)))


def _patches(network: PatchNetwork, plan: PatchPlan, examples: Sequence[Example]) -> Iterator[Tensor]:
    return map(network.patches, features_of(network, plan, map(View, examples)))
