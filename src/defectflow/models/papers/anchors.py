"""Anchors by k-means on the distance 1 − IoU."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

_ROUNDS = 50
_MOST_BOXES = 20_000

Anchors = Sequence[tuple[float, float]]
"""Widths and heights in input pixels, from small to large."""


def cluster(
    sizes: NDArray[np.float32], count: int, weights: NDArray[np.float64] | None = None
) -> tuple[list[tuple[float, float]], float]:
    """Find `count` anchors for boxes of `sizes` [n, 2]. Also returns the mean IoU of a box with its best one.

    With `weights` [n], a box counts as that many.
    """
    random = np.random.default_rng(0)
    rows = random.permutation(len(sizes))[:_MOST_BOXES]
    boxes = torch.from_numpy(sizes[rows]).double()[:, None]
    counts = torch.from_numpy(np.ones(len(rows)) if weights is None else weights[rows])
    anchors = boxes[0].clone()
    while len(anchors) < count:  # k-means++: the next starts at a box that the others fit badly
        misfit = (counts * (1 - shape_iou(boxes, anchors).amax(1)) ** 2).numpy() + 1e-12
        anchors = torch.cat([anchors, boxes[random.choice(len(boxes), p=misfit / misfit.sum())]])
    for _ in range(_ROUNDS):
        members = one_hot(shape_iou(boxes, anchors).argmax(1), count).T * counts
        totals = members.sum(1, keepdim=True)
        anchors = torch.where(totals > 0, members @ boxes[:, 0] / totals, anchors)
    ordered = anchors[anchors.prod(1).argsort()].tolist()
    mean_iou = shape_iou(boxes, anchors).amax(1) @ counts / counts.sum()
    return [(round(w, 2), round(h, 2)) for w, h in ordered], float(mean_iou)


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of boxes of these sizes [..., 2], as if they had one centre."""
    shared = torch.minimum(first, second).prod(-1)
    return shared / (first.prod(-1) + second.prod(-1) - shared)
