"""Anchors by k-means on the distance 1 − IoU."""

import numpy as np
import torch
from numpy.typing import NDArray

from defectflow.models.assigner import shape_iou

_ROUNDS = 50
_MOST_BOXES = 20_000


def cluster(sizes: NDArray[np.float32], count: int) -> tuple[list[tuple[float, float]], float]:
    """`count` anchors for `sizes` [n, 2], from small to large, and the mean IoU of a box with its best one."""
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
