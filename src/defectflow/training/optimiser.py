"""The optimisers: SGD, Adam, or Muon (Jordan and others, 2024) for the hidden convolutions with Adam for the rest."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from defectflow.config.train_groups import OptimiserSettings
from defectflow.models.build import TrainableNetwork
from defectflow.training.precision import has_bfloat16

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 3  # the usual 5 cost a twentieth of a step more, and trained no better


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Move every singular value of `matrix` close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """The Muon optimiser, in bfloat16 only where the hardware has it.

    torch's and timm's always use that, which is 9 times slower on other CPUs.
    """

    def __init__(self, groups: ParamsT, momentum: float) -> None:
        super().__init__(groups, {"lr": 0.0, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                gradient = weight.grad.flatten(1)
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(gradient)
                momentum = state["momentum"].lerp_(gradient, 1 - group["momentum"])
                direction = gradient.lerp(momentum, group["momentum"])
                update = _orthogonalised(direction.bfloat16() if has_bfloat16(weight.device) else direction)
                size = 0.2 * max(update.shape) ** 0.5  # that of an AdamW step, so one rate serves both
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * size)


def make_optimisers(network: TrainableNetwork, settings: OptimiserSettings) -> list[torch.optim.Optimizer]:
    """Make the optimisers that share a network's weights. Weight decay applies to the hidden convolutions only.

    Each group of weights has a `rate_share`, by which the learning rate is multiplied.
    """
    convolutions = (module for module in network.modules() if isinstance(module, nn.Conv2d))
    hidden = {c.weight for c in convolutions if c.groups == 1 and c.bias is None}
    backbone = set(network.backbone.parameters())
    backbone_share = 1 if network.backbone.random_because else settings.backbone_rate

    def groups(of_hidden: bool) -> list[dict[str, Any]]:
        weights = [weight for weight in network.parameters() if (weight in hidden) == of_hidden]
        decay = {"weight_decay": settings.weight_decay if of_hidden else 0}
        return [
            {"params": [weight for weight in weights if weight in backbone], "rate_share": backbone_share, **decay},
            {"params": [weight for weight in weights if weight not in backbone], "rate_share": 1, **decay},
        ]

    if settings.optimiser == "sgd":
        return [torch.optim.SGD(groups(True) + groups(False), momentum=settings.momentum)]
    adam = partial(torch.optim.Adam, betas=(settings.momentum, 0.99), fused=True)
    if settings.optimiser == "adam":
        return [adam(groups(True) + groups(False))]
    return [Muon(groups(True), settings.momentum), adam(groups(False))]
