"""The box losses that `train.box_loss` names. Each gives one value for each pair of a predicted and a true box."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from defectflow.config.train_groups import BoxLoss

_TINY = 1e-7


class BoxPairs:
    """Predicted and true boxes [P, 4], as x0, y0, x1, y1, with the measures that box losses are made of."""

    def __init__(self, boxes: Tensor, truth: Tensor, strides: Tensor) -> None:
        """`strides` [P] are those of the cells that made the predictions."""
        self.strides = strides
        self.size = boxes[:, 2:] - boxes[:, :2]
        self.true_size = truth[:, 2:] - truth[:, :2]
        self.offset = (boxes[:, :2] + boxes[:, 2:] - truth[:, :2] - truth[:, 2:]) / 2
        overlap = torch.minimum(boxes[:, 2:], truth[:, 2:]) - torch.maximum(boxes[:, :2], truth[:, :2])
        shared = overlap.clamp(min=0).prod(1)
        self.union = self.size.prod(1) + self.true_size.prod(1) - shared
        self.iou = shared / (self.union + _TINY)
        self.hull = torch.maximum(boxes[:, 2:], truth[:, 2:]) - torch.minimum(boxes[:, :2], truth[:, :2])

    def distance(self) -> Tensor:
        """Return the squared distance between the centres, as a share of the hull's squared diagonal."""
        return (self.offset**2).sum(1) / ((self.hull**2).sum(1) + _TINY)

    def aspect(self) -> Tensor:
        """Return CIoU's weighted penalty for differing aspect ratios."""
        difference = 4 / math.pi**2 * (torch.atan2(*self.true_size.T) - torch.atan2(*self.size.T)) ** 2
        return difference * (difference / (1 - self.iou + difference + _TINY)).detach()


def _squared(pairs: BoxPairs, alpha: float) -> Tensor:
    """Darknet's: the centre in cells, and the logarithm of the size."""
    centre = (pairs.offset / pairs.strides[:, None]) ** 2
    return (centre + ((pairs.size + _TINY) / pairs.true_size).log() ** 2).sum(1)


def _iou(pairs: BoxPairs, alpha: float) -> Tensor:
    return 1 - pairs.iou


def _giou(pairs: BoxPairs, alpha: float) -> Tensor:
    return 1 - pairs.iou + (pairs.hull.prod(1) - pairs.union) / (pairs.hull.prod(1) + _TINY)


def _ciou(pairs: BoxPairs, alpha: float) -> Tensor:
    distance = pairs.distance()
    aspect = pairs.aspect()
    return 1 - pairs.iou + distance + aspect


def _alpha_ciou(pairs: BoxPairs, alpha: float) -> Tensor:
    iou, distance, aspect = (term.clamp(min=_TINY) ** alpha for term in (pairs.iou, pairs.distance(), pairs.aspect()))
    return 1 - iou + distance + aspect


BOX_LOSSES: dict[BoxLoss, Callable[[BoxPairs, float], Tensor]] = {
    "squared": _squared,
    "iou": _iou,
    "giou": _giou,
    "ciou": _ciou,
    "alpha-ciou": _alpha_ciou,
}
"""Each is also given `train.alpha`."""
