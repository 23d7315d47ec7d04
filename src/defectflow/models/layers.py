"""The small blocks that backbones, necks and heads are made of."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from defectflow.config.train import TrainParams


class Mish(nn.Mish):
    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return super().forward(input)
        square = (-input).sigmoid().square()  # the same function without softplus, which is slow in ONNX Runtime
        return input * (1 - square) / (1 + square)


ACTIVATIONS: dict[str, Callable[..., nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": partial(nn.LeakyReLU, 0.1),
    "mish": Mish,
    "silu": nn.SiLU,
}


class Blocks:
    """Makes layers with one activation, and scales their sizes by the recipe's width and depth."""

    def __init__(self, recipe: TrainParams, activation: str) -> None:
        self._recipe, self._activation = recipe, ACTIVATIONS[activation]

    def wide(self, channels: int) -> int:
        return max(8, 8 * round(channels * self._recipe.width / 8))

    def deep(self, repeats: int) -> int:
        return max(1, round(repeats * self._recipe.depth))

    def conv(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
        return nn.Sequential(*normalised(inputs, outputs, kernel, stride), self._activation(inplace=True))

    def separable(self, width: int) -> nn.Sequential:
        return nn.Sequential(nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), *self.conv(width, width))

    def alternating(self, inputs: int, outputs: int, count: int) -> nn.Sequential:
        """Darknet's 3 × 3 convolution, then `count` pairs of a 1 × 1 to half the width and another 3 × 3."""
        pairs = [
            nn.Sequential(self.conv(outputs, outputs // 2), self.conv(outputs // 2, outputs, 3)) for _ in range(count)
        ]
        return nn.Sequential(self.conv(inputs, outputs, 3), *pairs)


def normalised(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class CrossStage(nn.Module):
    """CSPNet's block (Wang and others, 2020): half of the channels bypass the bottlenecks."""

    def __init__(self, blocks: Blocks, inputs: int, outputs: int, repeats: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.enter, self.leave = blocks.conv(inputs, outputs), blocks.conv(outputs, outputs)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(blocks.conv(half, half), blocks.conv(half, half, 3)) for _ in range(blocks.deep(repeats))
        )

    def forward(self, feature: Tensor) -> Tensor:
        worked, bypassed = self.enter(feature).chunk(2, 1)
        for bottleneck in self.bottlenecks:
            worked = worked + bottleneck(worked) if self.residual else bottleneck(worked)
        joined: Tensor = self.leave(torch.cat([worked, bypassed], 1))
        return joined


class PyramidPooling(nn.Module):
    """SPP: a feature beside its maxima over 5, 9 and 13 cells."""

    def __init__(self, blocks: Blocks, channels: int) -> None:
        super().__init__()
        self.enter, self.leave = blocks.conv(channels, channels // 2), blocks.conv(2 * channels, channels)
        self.pool = nn.MaxPool2d(5, 1, 2)

    def forward(self, feature: Tensor) -> Tensor:
        scales = [self.enter(feature)]
        for _ in range(3):
            scales.append(self.pool(scales[-1]))
        joined: Tensor = self.leave(torch.cat(scales, 1))
        return joined
