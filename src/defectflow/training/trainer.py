"""A network with its optimisers, on its device: one step at a time."""

import ctypes
import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from defectflow.errors import InputError
from defectflow.runtime.inspector import Network
from defectflow.runtime.preprocess import STRIDE
from defectflow.training.devices import choose_device
from defectflow.training.optimiser import make_optimisers
from defectflow.training.plan import Plan

_MAX_GRADIENT = 10.0
_MAX_SKIPPED_STEPS = 20  # in a row


class Trainer:
    def __init__(self, plan: Plan, saved: dict[str, Any] | None) -> None:
        _keep_freed_memory()
        torch.manual_seed(plan.recipe.seed)
        self.plan, self.device = plan, choose_device(plan.recipe.device)
        self.network = plan.network("random" if saved else plan.recipe.weights)
        self.random_because: str | None = saved["random_because"] if saved else self.network.backbone.random_because
        self.network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.optimisers = make_optimisers(self.network, plan.recipe)
        if saved:
            self.network.load_state_dict(saved["network"])
            for optimiser, stored in zip(self.optimisers, saved["optimisers"], strict=True):
                optimiser.load_state_dict(stored)
        self._weights = list(self.network.parameters())
        self._statistics = [buffer for name, buffer in self.network.named_buffers() if ".running_" in name]
        self._mixed_precision = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._skipped = 0

    def state_dict(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        return {"network": self.network.state_dict(), "optimisers": optimisers, "random_because": self.random_because}

    def freeze(self, whole_backbone: bool) -> None:
        """Random weights are never frozen."""
        stride = STRIDE if whole_backbone else self.plan.recipe.frozen_stride or 0
        self.network.backbone.freeze(0 if self.random_because else stride)

    def step(self, images: Tensor, targets: Tensor, rate: float) -> dict[str, float]:
        """A step whose loss or gradient is not finite leaves the weights and batch statistics as they were."""
        statistics = torch.cat(self._statistics)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._mixed_precision):
            losses = self.network.losses(*(tensor.to(self.device, non_blocking=True) for tensor in (images, targets)))
        loss = torch.stack(list(losses.values())).sum()
        for weight in self._weights:
            weight.grad = None
        torch.autograd.backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT, foreach=True)
        values = torch.stack([loss, *losses.values(), norm]).tolist()  # one wait for the GPU
        if not math.isfinite(sum(values)):
            for buffer, before in zip(
                self._statistics, torch.split(statistics, list(map(len, self._statistics))), strict=True
            ):
                buffer.copy_(before)
            self._skipped += 1
            if self._skipped >= _MAX_SKIPPED_STEPS:
                raise InputError("Training diverged: its loss is no longer a number. Lower train.learning_rate.")
            return {}
        self._skipped = 0
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            optimiser.step()
        return dict(zip(["loss", *losses], values, strict=False))


def torch_network(network: torch.nn.Module) -> Network:
    """The network as the runtime calls one, so that training is validated through the path that ships."""
    device = next(network.parameters()).device

    @torch.inference_mode()
    def forward(images: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        boxes, scores, *_ = network(torch.from_numpy(images).to(device))
        return boxes.cpu().numpy(), scores.cpu().numpy()

    return forward


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel. Faulting them back in costs a fifth."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # other C libraries have no mallopt
            for trim_or_mmap_threshold in (-1, -3):
                ctypes.CDLL(None).mallopt(trim_or_mmap_threshold, 2**30)
