"""The default head, and what all heads share. A head turns one level of the neck into predictions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from defectflow.config.train_groups import NetworkSettings
from defectflow.models.layers import Blocks

# About the share of cells that hold a defect. From the usual 0.01 a class, the first steps silence the features
# and the classes take hundreds of steps to part again.
FIRST_SCORE = 0.003
_FIRST_SCORE_STRIDE = 8
_FIRST_REACH = 1.5  # strides from a cell's centre to each side of its box
MAX_EXPONENT = 6.0


class HeadOutputs(NamedTuple):
    """The raw predictions for a batch, which the loss reads."""

    boxes: Tensor
    """[B, N, 4] as x0, y0, x1, y1 in input pixels."""
    logits: Tensor
    """[B, N, C]"""
    objectness: Tensor
    """[B, N, 1] as logits, or [B, N, 0] without anchors."""
    cells: Tensor
    """[N, 5]: the centre x, y and the stride of each prediction's cell, and its anchor's width and height or 0."""


def cells_of(level: Tensor, stride: int) -> Tensor:
    """Describe a level's cells [H × W, 5], as `HeadOutputs.cells` does but without anchors."""
    # Counting with sums keeps the export free of dozens of operations on shapes.
    ones = torch.ones_like(level[0, 0], dtype=torch.float32)
    counts = torch.stack([ones.cumsum(1), ones.cumsum(0), ones, ones, ones], 2).flatten(0, 1)
    return (counts - counts.new_tensor([0.5, 0.5, 0, 1, 1])) * stride


def by_cell(output: Tensor, values: int) -> Tensor:
    """Reshape a convolution's output to [B, N, values], in float even under mixed precision."""
    return output.float().permute(0, 2, 3, 1).reshape(output.shape[0], -1, values)


def output_layer(width: int, biases: list[float]) -> nn.Conv2d:
    """Make a last convolution, whose outputs start close to `biases`."""
    layer = nn.Conv2d(width, len(biases), 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor(biases))
    return layer


class Head(nn.Module, ABC):
    """A network whose `forward` maps one level [B, C, H, W] to `HeadOutputs`."""

    @staticmethod
    @abstractmethod
    def scores(outputs: HeadOutputs) -> Tensor:
        """Turn this kind of head's outputs into class scores [B, N, C], from 0 to 1."""


class AnchorFreeHead(Head):
    """A head that predicts a box, and a logit for each class, in each cell.

    A box reaches out from a point that may leave the cell's centre, so the cells beside a tiny box learn it too.
    """

    def __init__(self, settings: NetworkSettings, width: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.classes = classes
        blocks = Blocks(settings, "relu")
        self.box = _branch(blocks, width, [0.0] * 6)
        first_score = FIRST_SCORE * (stride / _FIRST_SCORE_STRIDE) ** 2  # a larger cell more often holds a defect
        self.logits = _branch(blocks, width, [math.log(first_score / classes)] * classes)

    def forward(self, level: Tensor) -> HeadOutputs:
        cells = cells_of(level, self.stride)
        raw = by_cell(self.box(level), 6)
        logits = by_cell(self.logits(level), self.classes)
        reach = raw.new_tensor([sign * _FIRST_REACH * self.stride for sign in (-1, -1, 1, 1)])
        point = cells[:, :2] + raw[..., 4:] * self.stride
        boxes = torch.cat([point, point], 2) + raw[..., :4].clamp(max=MAX_EXPONENT).exp() * reach
        return HeadOutputs(boxes, logits, logits[..., :0], cells)

    @staticmethod
    def scores(outputs: HeadOutputs) -> Tensor:
        return outputs.logits.sigmoid()


def share_filters(heads: Sequence[AnchorFreeHead]) -> None:
    """Give every head the first one's filters, so that a box of any size teaches them all.

    Each keeps its own batch norm and biases, as in RTMDet (Lyu and others, 2022).
    """
    for head in heads[1:]:
        for layer, first in zip(head.modules(), heads[0].modules(), strict=True):
            if isinstance(layer, nn.Conv2d) and isinstance(first, nn.Conv2d):
                layer.weight = first.weight


def _branch(blocks: Blocks, width: int, biases: list[float]) -> nn.Sequential:
    last = output_layer(width, biases)
    return nn.Sequential(blocks.separable(width), last)
