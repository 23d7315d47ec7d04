"""The blocks of Darknet, DenseNet and YOLOv5."""

import torch
from torch import Tensor, nn

from defectflow.models.layers import ACTIVATIONS, Blocks


def alternating(blocks: Blocks, inputs: int, outputs: int, count: int) -> nn.Sequential:
    """Make Darknet's 3 × 3 convolution, then `count` pairs of a 1 × 1 to half the width and another 3 × 3."""
    half = outputs // 2
    pairs = [nn.Sequential(blocks.conv(outputs, half), blocks.conv(half, outputs, 3)) for _ in range(count)]
    return nn.Sequential(blocks.conv(inputs, outputs, 3), *pairs)


class Unnormalised(nn.Module):
    """A 3 × 3 convolution with a bias in place of batch norm, and its activation."""

    def __init__(self, inputs: int, outputs: int, activation: str) -> None:
        super().__init__()
        # The bias stands apart, since the optimisers take a convolution that has one for an output layer.
        self.convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.activation = ACTIVATIONS[activation]()
        nn.init.kaiming_normal_(self.convolution.weight)  # from torch's usual start, the signal fades in each layer

    def forward(self, feature: Tensor) -> Tensor:
        activated: Tensor = self.activation(self.convolution(feature) + self.bias)
        return activated


class DenseBlock(nn.Module):
    """DenseNet's block (Huang and others, 2017): each layer reads all that came before, and adds `growth` channels."""

    def __init__(self, blocks: Blocks, inputs: int, growth: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(blocks.conv(inputs + index * growth, 4 * growth), blocks.conv(4 * growth, growth, 3))
            for index in range(layers)
        )

    def forward(self, feature: Tensor) -> Tensor:
        for layer in self.layers:
            feature = torch.cat([feature, layer(feature)], 1)
        return feature


class CrossStage(nn.Module):
    """CSPNet's block (Wang and others, 2020): half of the channels bypass the bottlenecks."""

    def __init__(self, blocks: Blocks, inputs: int, outputs: int, repeats: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter = blocks.conv(inputs, outputs)
        self.leave = blocks.conv(outputs, outputs)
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
    """Spatial pyramid pooling: a feature beside its maxima over 5, 9 and 13 cells."""

    def __init__(self, blocks: Blocks, channels: int) -> None:
        super().__init__()
        self.enter = blocks.conv(channels, channels // 2)
        self.leave = blocks.conv(2 * channels, channels)
        self.pool = nn.MaxPool2d(5, 1, 2)

    def forward(self, feature: Tensor) -> Tensor:
        scales = [self.enter(feature)]
        for _ in range(3):
            scales.append(self.pool(scales[-1]))
        joined: Tensor = self.leave(torch.cat(scales, 1))
        return joined
