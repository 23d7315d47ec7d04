"""Heads. Each turns one level into predictions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from defectflow.config.train import TrainParams
from defectflow.models.layers import Blocks

# About the share of cells that hold a defect. From the usual 0.01 a class, the first steps silence the features
# and the classes take hundreds of steps to part again.
_FIRST_SCORE = 0.003
_FIRST_REACH = 2.0  # strides from a cell's centre to each side of its box
_MAX_EXPONENT = 6.0

Anchors = Sequence[tuple[float, float]]


class HeadOutputs(NamedTuple):
    boxes: Tensor
    """[B, N, 4] as x0, y0, x1, y1 in input pixels."""
    logits: Tensor
    """[B, N, C]"""
    objectness: Tensor
    """[B, N, 1] as logits, or [B, N, 0] without anchors."""
    cells: Tensor
    """[N, 5]: the centre x, y and the stride of each prediction's cell, and its anchor's width and height or 0."""


def _cells(level: Tensor, stride: int) -> Tensor:
    """[H × W, 5], without anchors. Counting with sums keeps the export free of dozens of operations on shapes."""
    ones = torch.ones_like(level[0, 0], dtype=torch.float32)
    counts = torch.stack([ones.cumsum(1), ones.cumsum(0), ones, ones, ones], 2).flatten(0, 1)
    return (counts - counts.new_tensor([0.5, 0.5, 0, 1, 1])) * stride


def _by_cell(output: Tensor, values: int) -> Tensor:
    """[B, N, values], in float even under mixed precision."""
    return output.float().permute(0, 2, 3, 1).reshape(output.shape[0], -1, values)


def _output(width: int, biases: list[float]) -> nn.Conv2d:
    layer = nn.Conv2d(width, len(biases), 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor(biases))
    return layer


class AnchorFreeHead(nn.Module):
    """One box and one logit per class for each cell."""

    def __init__(self, recipe: TrainParams, width: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride, self.classes = stride, classes
        outputs = (_output(width, biases) for biases in ([0.0] * 4, [math.log(_FIRST_SCORE / classes)] * classes))
        self.box, self.logits = (nn.Sequential(Blocks(recipe, "relu").separable(width), last) for last in outputs)

    def forward(self, level: Tensor) -> HeadOutputs:
        cells = _cells(level, self.stride)
        raw, logits = (_by_cell(branch(level), size) for branch, size in ((self.box, 4), (self.logits, self.classes)))
        reach = raw.new_tensor([sign * _FIRST_REACH * self.stride for sign in (-1, -1, 1, 1)])
        boxes = torch.cat([cells[:, :2]] * 2, 1) + raw.clamp(max=_MAX_EXPONENT).exp() * reach
        return HeadOutputs(boxes, logits, logits[..., :0], cells)


class AnchorHead(nn.Module):
    """A box, an objectness and class logits for each anchor of each cell."""

    anchors: Tensor

    def __init__(self, recipe: TrainParams, width: int, classes: int, stride: int, anchors: Anchors) -> None:
        super().__init__()
        self.stride, self.values, self.reaches_out = stride, 5 + classes, recipe.assigner == "neighbours"
        self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32))
        biases = [0.0] * 4 + [math.log(_FIRST_SCORE)] + [-math.log(classes)] * classes
        self.output = _output(width, biases * len(anchors))

    def forward(self, level: Tensor) -> HeadOutputs:
        cells = (_cells(level, self.stride)[:, None] + functional.pad(self.anchors, (3, 0))).flatten(0, 1)
        raw = _by_cell(self.output(level), self.values)
        shift, growth = raw[..., :2].sigmoid() - 0.5, raw[..., 2:4]
        if self.reaches_out:  # a neighbour must be able to place a centre outside its own cell
            shift, growth = 2 * shift, (2 * growth.sigmoid()) ** 2
        else:
            growth = growth.clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp()
        centre, half = cells[:, :2] + shift * self.stride, cells[:, 3:] * growth / 2
        return HeadOutputs(torch.cat([centre - half, centre + half], 2), raw[..., 5:], raw[..., 4:5], cells)
