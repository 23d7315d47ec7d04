"""The default detector: a backbone, a top-down neck and an anchor-free head."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from defectflow.models.backbone import Backbone
from defectflow.models.recipes import Recipe

_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in 8-bit levels
# About the share of cells that hold a defect. From the usual 0.01 a class, the first steps silence the features
# and the classes take hundreds of steps to part again.
_FIRST_SCORE = 0.003
_FIRST_REACH = 2.0  # strides from a cell's centre to each side of its box


class Predictions(NamedTuple):
    boxes: Tensor
    """[B, N, 4] as x0, y0, x1, y1 in input pixels."""
    logits: Tensor
    """[B, N, C]"""
    cells: Tensor
    """[N, 3]: the centre x, y and the stride of the cell behind each prediction."""


def _convolution(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def _separable(width: int) -> nn.Sequential:
    depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
    return nn.Sequential(depthwise, *_convolution(width, width), nn.ReLU(inplace=True))


class Neck(nn.Module):
    """Adds each coarser level to the next finer one."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Sequential(*_convolution(count, width)) for count in channels)
        self.blend = nn.ModuleList(_separable(width) for _ in channels)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        for feature, lateral, blend in reversed(list(zip(features, self.lateral, self.blend, strict=True))):
            level = lateral(feature)
            if levels:
                level = level + functional.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, blend(level))
        return levels


class Head(nn.Module):
    """One box and one logit per class for each cell of one level."""

    def __init__(self, width: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.box = self._branch(width, 4, 0.0)
        self.logits = self._branch(width, classes, math.log(_FIRST_SCORE / classes))

    @staticmethod
    def _branch(width: int, outputs: int, bias: float) -> nn.Sequential:
        last = nn.Conv2d(width, outputs, 1)
        nn.init.normal_(last.weight, std=0.01)
        last.bias = nn.Parameter(torch.full((outputs,), bias))
        return nn.Sequential(_separable(width), last)

    def forward(self, level: Tensor) -> Predictions:
        rows, columns = (torch.arange(n, device=level.device) for n in level.shape[2:])
        y, x = (axis.flatten() for axis in torch.meshgrid(rows, columns, indexing="ij"))
        cells = torch.stack([x + 0.5, y + 0.5, torch.ones_like(x).float()], 1) * self.stride
        raw, logits = (branch(level).flatten(2).transpose(1, 2).float() for branch in (self.box, self.logits))
        reach = raw.clamp(max=6.0).exp() * (_FIRST_REACH * self.stride)
        boxes = cells[:, :2].repeat(1, 2) + reach * reach.new_tensor([-1.0, -1.0, 1.0, 1.0])
        return Predictions(boxes, logits, cells)


class Detector(nn.Module):
    """Maps 8-bit RGB images [B, H, W, 3] to boxes [B, N, 4] and scores [B, N, C]."""

    mean: Tensor
    gain: Tensor

    def __init__(self, recipe: Recipe, classes: int, weights: str, frozen: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(_MEAN).view(1, 3, 1, 1))
        self.register_buffer("gain", 1 / torch.tensor(_STD).view(1, 3, 1, 1))
        self.backbone = Backbone(recipe, weights, frozen)
        self.neck = Neck(self.backbone.channels, recipe.neck_width)
        self.heads = nn.ModuleList(Head(recipe.neck_width, classes, stride) for stride in recipe.strides)

    def predict(self, images: Tensor) -> Predictions:
        levels = self.neck(self.backbone((images.permute(0, 3, 1, 2).float() - self.mean) * self.gain))
        boxes, logits, cells = zip(*(h(level) for h, level in zip(self.heads, levels, strict=True)), strict=True)
        return Predictions(torch.cat(boxes, 1), torch.cat(logits, 1), torch.cat(cells))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, logits, _ = self.predict(images)
        return boxes, logits.sigmoid()
