"""Heads. Each turns one level into predictions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from defectflow.models.layers import Blocks
from defectflow.params import TrainParams

# About the share of cells that hold a defect. From the usual 0.01 a class, the first steps silence the features
# and the classes take hundreds of steps to part again.
_FIRST_SCORE = 0.003
_FIRST_REACH = 2.0  # strides from a cell's centre to each side of its box
_MAX_EXPONENT = 6.0

Anchors = Sequence[tuple[float, float]]


class Predictions(NamedTuple):
    boxes: Tensor
    """[B, N, 4] as x0, y0, x1, y1 in input pixels."""
    logits: Tensor
    """[B, N, C]"""
    objectness: Tensor
    """[B, N, 1] as logits, or [B, N, 0] without anchors."""
    cells: Tensor
    """[N, 5]: the centre x, y and the stride of each prediction's cell, and its anchor's width and height or 0."""


def _cells(level: Tensor, stride: int, anchors: Tensor) -> Tensor:
    rows, columns = (torch.arange(n, device=level.device) for n in level.shape[2:])
    y, x = (axis.flatten() for axis in torch.meshgrid(rows, columns, indexing="ij"))
    grid = torch.stack([x + 0.5, y + 0.5, torch.ones_like(x).float()], 1) * stride
    return torch.cat(
        [grid[:, None].expand(-1, anchors.shape[0], -1), anchors.expand(grid.shape[0], -1, -1)], 2
    ).flatten(0, 1)


def _output(width: int, biases: list[float]) -> nn.Conv2d:
    layer = nn.Conv2d(width, len(biases), 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor(biases))
    return layer


class AnchorFreeHead(nn.Module):
    """One box and one logit per class for each cell."""

    def __init__(self, recipe: TrainParams, width: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        outputs = (_output(width, biases) for biases in ([0.0] * 4, [math.log(_FIRST_SCORE / classes)] * classes))
        self.box, self.logits = (nn.Sequential(Blocks(recipe, "relu").separable(width), last) for last in outputs)

    def forward(self, level: Tensor) -> Predictions:
        cells = _cells(level, self.stride, level.new_zeros(1, 2))
        raw, logits = (branch(level).flatten(2).transpose(1, 2) for branch in (self.box, self.logits))
        reach = raw.clamp(max=_MAX_EXPONENT).exp() * (_FIRST_REACH * self.stride)
        boxes = cells[:, :2].repeat(1, 2) + reach * reach.new_tensor([-1.0, -1.0, 1.0, 1.0])
        return Predictions(boxes, logits, logits[..., :0], cells)


class AnchorHead(nn.Module):
    """A box, an objectness and class logits for each anchor of each cell."""

    anchors: Tensor

    def __init__(self, recipe: TrainParams, width: int, classes: int, stride: int, anchors: Anchors) -> None:
        super().__init__()
        self.stride, self.values, self.reaches_out = stride, 5 + classes, recipe.assigner == "neighbours"
        self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32))
        biases = [0.0] * 4 + [math.log(_FIRST_SCORE)] + [-math.log(classes)] * classes
        self.output = _output(width, biases * len(anchors))

    def forward(self, level: Tensor) -> Predictions:
        cells = _cells(level, self.stride, self.anchors)
        raw = self.output(level).permute(0, 2, 3, 1).reshape(level.shape[0], -1, self.values)
        shift, growth = raw[..., :2].sigmoid() - 0.5, raw[..., 2:4]
        if self.reaches_out:  # a neighbour must be able to place a centre outside its own cell
            shift, growth = 2 * shift, (2 * growth.sigmoid()) ** 2
        else:
            growth = growth.clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp()
        centre, half = cells[:, :2] + shift * self.stride, cells[:, 3:] * growth / 2
        return Predictions(torch.cat([centre - half, centre + half], 2), raw[..., 5:], raw[..., 4:5], cells)
