"""A network with its optimisers, on its device: one step at a time."""

import ctypes
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from defectflow.errors import InputError
from defectflow.models.detector import Detector
from defectflow.models.loss import detection_loss
from defectflow.params import TrainParams
from defectflow.training.optimiser import make_optimisers
from defectflow.training.plan import Plan

_MAX_GRADIENT = 10.0
_MAX_SKIPPED_STEPS = 20  # in a row


class Trainer:
    def __init__(self, plan: Plan, params: TrainParams, saved: dict[str, Any] | None) -> None:
        _keep_freed_memory()
        torch.manual_seed(params.seed)
        self.plan, self.device, self.frozen = plan, _device(params.device), params.weights != "random"
        self.network = Detector(plan.recipe, len(plan.card.classes), "random" if saved else params.weights, self.frozen)
        self.network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.optimisers = make_optimisers(self.network, plan.recipe.weight_decay)
        if saved:
            self.network.load_state_dict(saved["network"])
            for optimiser, stored in zip(self.optimisers, saved["optimisers"], strict=True):
                optimiser.load_state_dict(stored)
        self._weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self._statistics = [buffer for buffer in self.network.buffers() if buffer.is_floating_point()]
        self._skipped = 0

    def state_dict(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        return {"network": self.network.state_dict(), "optimisers": optimisers, "frozen": self.frozen}

    def step(self, images: Tensor, targets: Tensor, rate: float) -> dict[str, float]:
        """A step whose loss or gradient is not finite leaves the weights and batch statistics as they were."""
        statistics = [buffer.clone() for buffer in self._statistics]
        predictions = self.network.predict(images.to(self.device, non_blocking=True))
        losses = detection_loss(predictions, targets.to(self.device, non_blocking=True), self.plan.recipe)
        loss = torch.stack(list(losses.values())).sum()
        for weight in self._weights:
            weight.grad = None
        torch.autograd.backward(loss)
        if not (loss + torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT, foreach=True)).isfinite():
            for buffer, before in zip(self._statistics, statistics, strict=True):
                buffer.copy_(before)
            self._skipped += 1
            if self._skipped >= _MAX_SKIPPED_STEPS:
                raise InputError("Training diverged: its loss is no longer a number. Lower train.learning_rate.")
            return {}
        self._skipped = 0
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return {name: value.item() for name, value in {"loss": loss, **losses}.items()}

    @torch.inference_mode()
    def forward(self, images: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        boxes, scores = self.network(torch.from_numpy(images).to(self.device))
        return boxes.cpu().numpy(), scores.cpu().numpy()


def _device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch finds no GPU.")
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel. Faulting them back in costs a fifth."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # other C libraries have no mallopt
            for trim_or_mmap_threshold in (-1, -3):
                ctypes.CDLL(None).mallopt(trim_or_mmap_threshold, 2**30)
