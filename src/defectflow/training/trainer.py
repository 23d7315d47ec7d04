"""A network with its loss and optimisers, on its device: one step at a time."""

import ctypes
import math
import sys
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from defectflow.config.train_groups import OptimiserSettings
from defectflow.data.examples import Example
from defectflow.errors import InputError
from defectflow.models.build import Objective, TrainableNetwork, build_objective
from defectflow.training.averaging import WeightAverage
from defectflow.training.checkpoint import TrainerState
from defectflow.training.devices import choose_device
from defectflow.training.distillation import Distillation
from defectflow.training.optimiser import make_optimisers
from defectflow.training.parent import Parent
from defectflow.training.plan import Plan
from defectflow.training.precision import has_bfloat16, keep_depthwise_in_float
from defectflow.training.pruning import prune
from defectflow.training.ranks import ALONE, Ranks
from defectflow.training.teacher import Teacher
from defectflow.training.transfer import inherited_network

_MAX_GRADIENT = 10.0
_MAX_SKIPPED_STEPS = 20  # in a row


class Trainer:
    """The plan's network as it learns, new, from a `parent`, or as it was `saved`."""

    network: TrainableNetwork
    average: WeightAverage
    _optimisers: list[torch.optim.Optimizer]
    _weights: list[torch.nn.Parameter]

    def __init__(
        self,
        plan: Plan,
        saved: TrainerState | None,
        parent: Parent | None = None,
        teacher: Teacher | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        _keep_freed_memory()
        torch.manual_seed(plan.recipe.seed)
        self.plan = plan
        self.device = choose_device(plan.recipe.device)
        if saved:
            network = plan.network_with(saved.weights)
            network.backbone.random_because = saved.random_because
        else:
            network = inherited_network(parent, plan) if parent else plan.network(plan.recipe.weights)
        self.random_because = network.backbone.random_because
        self.is_pruned = saved.is_pruned if saved else bool(parent and parent.prune)
        self._ranks = ranks
        self._distillation = Distillation(teacher, plan, self.device) if teacher else None
        self._mixed_precision = has_bfloat16(self.device)
        self._skipped = 0
        self._take_on(network)
        if saved:
            self.average.network.load_state_dict(saved.average)
            for optimiser, stored in zip(self._optimisers, saved.optimisers, strict=True):
                optimiser.load_state_dict(stored)

    def state(self) -> TrainerState:
        """Return what another trainer needs to go on from here."""
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        average = self.average.network.state_dict()
        return TrainerState(self.network.state_dict(), average, optimisers, self.random_because, self.is_pruned)

    def freeze(self, stride: int) -> None:
        """Fix the backbone's stages down to `stride`, and its wide depthwise filters if they are pretrained.

        No stage of a pruned network is fixed, since each must make up for the channels that it has lost.
        """
        trained = [weight.requires_grad for weight in self._weights]
        self.network.backbone.freeze(0 if self.is_pruned else stride)
        if not self.random_because:
            self.network.backbone.fix_wide_filters()
        if trained != [weight.requires_grad for weight in self._weights]:
            self._objective = self._make_objective()

    def prune(self, examples: Sequence[Example]) -> None:
        """Go on with the averaged network, without the channels that matter least on `examples`."""
        network = self.average.network
        prune(network, self.plan, examples)
        self.is_pruned = True
        self._take_on(network)
        self.freeze(0)

    def step(self, images: Tensor, targets: Tensor, rate: float) -> dict[str, float]:
        """Learn from one batch, and return `loss` and its terms.

        A step whose loss or gradient is not finite returns none, and leaves the network as it was.
        """
        statistics = torch.cat(self._statistics)
        images = images.to(self.device, non_blocking=True)
        targets = targets.to(self.device, non_blocking=True)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._mixed_precision):
            terms = self._objective(images, targets)
        loss = torch.stack(list(terms.values())).sum()
        for weight in self._weights:
            weight.grad = None
        torch.autograd.backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT, foreach=True)
        values = self._ranks.mean(torch.stack([loss, *terms.values(), norm])).tolist()  # one wait for the GPU
        if not math.isfinite(sum(values)):
            self._skip(statistics)
            return {}
        self._skipped = 0
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group["rate_share"]
            optimiser.step()
        return dict(zip(["loss", *terms], values, strict=False))

    def _take_on(self, network: TrainableNetwork) -> None:
        """Start to train a network, with a new average and new optimisers."""
        self.network = network
        network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._objective = self._make_objective()
        self.average = WeightAverage(network)
        if self._mixed_precision and self.device.type == "cpu":
            keep_depthwise_in_float(network)
        self._optimisers = make_optimisers(network, self.plan.recipe.only(OptimiserSettings))
        self._weights = list(network.parameters())
        self._statistics = [buffer for name, buffer in network.named_buffers() if ".running_" in name]
        self._statistics.append(torch.empty(0, device=self.device))  # so that there is one even without batch norm

    def _make_objective(self) -> Objective:
        if self._distillation:
            return self._ranks.joined(self.network, self._distillation.objective(self.network))
        return self._ranks.joined(
            self.network, build_objective(self.plan.recipe, self.network, self.plan.class_weights)
        )

    def _skip(self, statistics: Tensor) -> None:
        """Put back the batch statistics from before a failed step, and give up after too many."""
        sizes = [len(buffer) for buffer in self._statistics]
        for buffer, before in zip(self._statistics, torch.split(statistics, sizes), strict=True):
            buffer.copy_(before)
        self._skipped += 1
        if self._skipped >= _MAX_SKIPPED_STEPS:
            raise InputError("Training diverged: its loss is no longer a number. Lower train.learning_rate.")


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel. Faulting them back in costs a fifth."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # other C libraries have no mallopt
            for trim_or_mmap_threshold in (-1, -3):
                ctypes.CDLL(None).mallopt(trim_or_mmap_threshold, 2**30)
