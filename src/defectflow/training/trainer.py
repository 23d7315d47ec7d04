"""A network with its loss and optimisers, on its device: one step at a time."""

import ctypes
import math
import sys
from contextlib import suppress

import torch
from torch import Tensor

from defectflow.config.train_groups import OptimiserSettings
from defectflow.errors import InputError
from defectflow.models.build import build_objective
from defectflow.training.averaging import WeightAverage
from defectflow.training.checkpoint import TrainerState
from defectflow.training.devices import choose_device
from defectflow.training.optimiser import make_optimisers
from defectflow.training.parent import Parent
from defectflow.training.plan import Plan
from defectflow.training.precision import has_bfloat16, keep_depthwise_in_float
from defectflow.training.transfer import inherited_network

_MAX_GRADIENT = 10.0
_MAX_SKIPPED_STEPS = 20  # in a row


class Trainer:
    """The plan's network as it learns, new, from a `parent`, or as it was `saved`."""

    def __init__(self, plan: Plan, saved: TrainerState | None, parent: Parent | None = None) -> None:
        _keep_freed_memory()
        torch.manual_seed(plan.recipe.seed)
        self.plan = plan
        self.device = choose_device(plan.recipe.device)
        if parent and not saved:
            self.network = inherited_network(parent, plan)
        else:
            self.network = plan.network("random" if saved else plan.recipe.weights)
        self.random_because = saved.random_because if saved else self.network.backbone.random_because
        self.network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = WeightAverage(self.network)
        self._mixed_precision = has_bfloat16(self.device)
        if self._mixed_precision and self.device.type == "cpu":
            keep_depthwise_in_float(self.network)
        self._objective = build_objective(plan.recipe, self.network, plan.class_weights)
        self._optimisers = make_optimisers(self.network, plan.recipe.only(OptimiserSettings))
        if saved:
            self.network.load_state_dict(saved.weights)
            self.average.network.load_state_dict(saved.average)
            for optimiser, stored in zip(self._optimisers, saved.optimisers, strict=True):
                optimiser.load_state_dict(stored)
        self._weights = list(self.network.parameters())
        self._statistics = [buffer for name, buffer in self.network.named_buffers() if ".running_" in name]
        self._statistics.append(torch.empty(0, device=self.device))  # so that there is one even without batch norm
        self._skipped = 0

    def state(self) -> TrainerState:
        """Return what another trainer needs to go on from here."""
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        return TrainerState(
            self.network.state_dict(), self.average.network.state_dict(), optimisers, self.random_because
        )

    def freeze(self, stride: int) -> None:
        """Fix the backbone's stages down to `stride`, and its wide depthwise filters if they are pretrained."""
        self.network.backbone.freeze(stride)
        if not self.random_because:
            self.network.backbone.fix_wide_filters()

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
        values = torch.stack([loss, *terms.values(), norm]).tolist()  # one wait for the GPU
        if not math.isfinite(sum(values)):
            self._skip(statistics)
            return {}
        self._skipped = 0
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group["rate_share"]
            optimiser.step()
        return dict(zip(["loss", *terms], values, strict=False))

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
