"""A moving average of a network's weights. It is what gets validated and shipped."""

import copy

import torch
from torch import Tensor, nn

from defectflow.models.build import TrainableNetwork

_WINDOW = 0.05  # of the steps so far


class WeightAverage:
    """A copy of a network that follows its weights and batch statistics.

    It is free of the noise of a high learning rate, so its score shows early what a cool-down would give.
    """

    def __init__(self, network: TrainableNetwork) -> None:
        self.network = copy.deepcopy(network).eval()
        self._pairs = list(zip(_values(self.network), _values(network), strict=True))

    @torch.no_grad()
    def follow(self, step: int) -> None:
        """Move towards the network, which has taken so many steps."""
        share = 1 / (1 + _WINDOW * step)
        for average, latest in self._pairs:
            average.lerp_(latest, share)


def _values(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
