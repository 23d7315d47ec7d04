"""Losses between paired boxes [P, 4], as x0, y0, x1, y1."""

import math

import torch
from torch import Tensor

from defectflow.config.train import BoxLoss

_TINY = 1e-7


def box_loss(kind: BoxLoss, boxes: Tensor, truth: Tensor, strides: Tensor, alpha: float) -> Tensor:
    """One value for each pair. The IoU family is one formula, of which alpha-CIoU needs each term apart."""
    size, true_size = boxes[:, 2:] - boxes[:, :2], truth[:, 2:] - truth[:, :2]
    offset = (boxes[:, :2] + boxes[:, 2:] - truth[:, :2] - truth[:, 2:]) / 2
    if kind == "squared":  # Darknet's: the centre in cells, and the logarithm of the size
        return ((offset / strides[:, None]) ** 2 + ((size + _TINY) / true_size).log() ** 2).sum(1)

    shared = (
        (torch.minimum(boxes[:, 2:], truth[:, 2:]) - torch.maximum(boxes[:, :2], truth[:, :2])).clamp(min=0).prod(1)
    )
    union = size.prod(1) + true_size.prod(1) - shared
    iou = shared / (union + _TINY)
    hull = torch.maximum(boxes[:, 2:], truth[:, 2:]) - torch.minimum(boxes[:, :2], truth[:, :2])
    if kind == "iou":
        return 1 - iou
    if kind == "giou":
        return 1 - iou + (hull.prod(1) - union) / (hull.prod(1) + _TINY)

    distance = (offset**2).sum(1) / ((hull**2).sum(1) + _TINY)
    aspect = 4 / math.pi**2 * (torch.atan2(*true_size.T) - torch.atan2(*size.T)) ** 2
    aspect = aspect * (aspect / (1 - iou + aspect + _TINY)).detach()
    if kind == "ciou":
        return 1 - iou + distance + aspect
    iou, distance, aspect = (term.clamp(min=_TINY) ** alpha for term in (iou, distance, aspect))
    return 1 - iou + distance + aspect
