"""Assigners: which predictions learn which box. `targets` [T, 6] holds image, class, x0, y0, x1, y1."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from defectflow.models.heads import HeadOutputs

_SCORE_POWER, _IOU_POWER, _TOP_K = 0.5, 4.0, 10
_MAX_RATIO = 4.0  # between the sides of a box and of an anchor that learns it


class Assignment(NamedTuple):
    """The P predictions that learn a box."""

    image: Tensor
    cell: Tensor
    target: Tensor
    """The row in the batch's targets."""
    quality: Tensor
    """How well the prediction fits its box, from 0 to 1."""


def aligned(predictions: HeadOutputs, targets: Tensor, iou: Tensor) -> Assignment:
    """TOOD's (Feng and others, 2021): the predictions inside a box whose score and IoU are highest together.

    The quality is the best IoU that any of them has, less for those that are less aligned.
    """
    boxes, logits, _, cells = predictions
    image, label, truth = targets[:, 0].long(), targets[:, 1].long(), targets[:, None, 2:]
    alignment = logits[image, :, label].sigmoid() ** _SCORE_POWER * iou**_IOU_POWER + 1e-12

    # A box thinner than the finest stride may hold no cell's centre, so it reaches half that stride.
    centre, half = (truth[..., :2] + truth[..., 2:]) / 2, (truth[..., 2:] - truth[..., :2]) / 2
    inside = ((cells[:, :2] - centre).abs() <= half.clamp(min=cells[:, 2].min() / 2)).all(-1)
    alignment, cell = (alignment * inside).topk(min(_TOP_K, len(cells)))  # [T, k]
    iou = iou.gather(1, cell) * (alignment > 0)

    # A cell that two boxes want goes to the one that it overlaps most.
    slot = image[:, None] * len(cells) + cell
    best = iou.new_zeros(len(boxes) * len(cells)).scatter_reduce(0, slot.flatten(), iou.flatten(), "amax")
    wins = (iou > 0) & (iou == best[slot])
    alignment, iou = alignment * wins, iou * wins
    quality = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-12) * iou.amax(1, keepdim=True)
    target, rank = wins.nonzero(as_tuple=True)
    return Assignment(image[target], cell[target, rank], target, quality[target, rank])


def best_anchor(predictions: HeadOutputs, targets: Tensor, iou: Tensor) -> Assignment:
    """YOLOv2's and YOLOv3's: in the cell of a box's centre, the one anchor that is most like its shape."""
    offset, size = _in_cells(predictions.cells, targets)
    home = ((offset >= -0.5) & (offset < 0.5)).all(-1)
    cell = (shape_iou(size, predictions.cells[:, 3:]) * home).argmax(1)
    return _pairs(targets, torch.arange(len(targets), device=cell.device), cell, iou)


def neighbours(predictions: HeadOutputs, targets: Tensor, iou: Tensor) -> Assignment:
    """Every anchor of about a box's size, in the cell of its centre and in the two nearest beside it."""
    offset, size = _in_cells(predictions.cells, targets)
    near = (offset.abs().amax(-1) < 1) & (offset.abs().amin(-1) <= 0.5)
    misfit = (size / predictions.cells[:, 3:]).log().abs().amax(-1)
    fits = (misfit < math.log(_MAX_RATIO)) | (misfit == misfit.amin(1, keepdim=True))  # no box goes without
    target, cell = (near & fits).nonzero(as_tuple=True)
    return _pairs(targets, target, cell, iou)


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """Of sizes [..., 2], as if their boxes had one centre."""
    shared = torch.minimum(first, second).prod(-1)
    return shared / (first.prod(-1) + second.prod(-1) - shared)


def _in_cells(cells: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each box's centre [T, N, 2], in strides from each cell's centre; and its size [T, 1, 2]."""
    first, last = targets[:, None, 2:4], targets[:, None, 4:]
    return ((first + last) / 2 - cells[:, :2]) / cells[:, 2:3], last - first


def _pairs(targets: Tensor, target: Tensor, cell: Tensor, iou: Tensor) -> Assignment:
    return Assignment(targets[target, 0].long(), cell, target, iou[target, cell])


ASSIGNERS = {"aligned": aligned, "best-anchor": best_anchor, "neighbours": neighbours}
"""Each also takes the IoU [T, N] of every box with every prediction in its image."""
