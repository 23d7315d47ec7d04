"""Anchors by k-means on the distance 1 − IoU."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ROUNDS = 50
_MOST_BOXES = 20_000

Anchors = Sequence[tuple[float, float]]
"""Widths and heights in input pixels, from small to large."""


def cluster(sizes: NDArray[np.float32], count: int) -> tuple[list[tuple[float, float]], float]:
    """Find `count` anchors for boxes of `sizes` [n, 2]. Also returns the mean IoU of a box with its best one."""
    random = np.random.default_rng(0)
    boxes = torch.from_numpy(random.permutation(sizes)[:_MOST_BOXES]).double()[:, None]
    anchors = boxes[0].clone()
    while len(anchors) < count:  # k-means++: the next starts at a box that the others fit badly
        misfit = (1 - shape_iou(boxes, anchors).amax(1)).numpy() ** 2 + 1e-12
        anchors = torch.cat([anchors, boxes[random.choice(len(boxes), p=misfit / misfit.sum())]])
    for _ in range(_ROUNDS):
        nearest = shape_iou(boxes, anchors).argmax(1)
        anchors = anchors.scatter_reduce(0, nearest[:, None].expand(-1, 2), boxes[:, 0], "mean", include_self=False)
    ordered = anchors[anchors.prod(1).argsort()].tolist()
    return [(round(w, 2), round(h, 2)) for w, h in ordered], float(shape_iou(boxes, anchors).amax(1).mean())


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of boxes of these sizes [..., 2], as if they had one centre."""
    shared = torch.minimum(first, second).prod(-1)
    return shared / (first.prod(-1) + second.prod(-1) - shared)
