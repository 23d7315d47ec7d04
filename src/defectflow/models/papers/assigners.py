"""The assigners for anchors."""

import math

import torch
from torch import Tensor

from defectflow.models.assigner import Assignment
from defectflow.models.head import HeadOutputs
from defectflow.models.papers.anchors import shape_iou

_MAX_RATIO = 4.0  # between the sides of a box and of an anchor that learns it


def best_anchor(predictions: HeadOutputs, targets: Tensor, iou: Tensor) -> Assignment:
    """Assign a box to the anchor most like its shape, in the cell of its centre, as YOLOv2 and YOLOv3 do."""
    offset, size = _in_cells(predictions.cells, targets)
    home = ((offset >= -0.5) & (offset < 0.5)).all(-1)
    cell = (shape_iou(size, predictions.cells[:, 3:]) * home).argmax(1)
    return _pairs(targets, torch.arange(len(targets), device=cell.device), cell, iou)


def neighbours(predictions: HeadOutputs, targets: Tensor, iou: Tensor) -> Assignment:
    """Assign a box to every anchor of about its size, in the cell of its centre and in the two nearest beside it."""
    offset, size = _in_cells(predictions.cells, targets)
    near = (offset.abs().amax(-1) < 1) & (offset.abs().amin(-1) <= 0.5)
    misfit = (size / predictions.cells[:, 3:]).log().abs().amax(-1)
    fits = (misfit < math.log(_MAX_RATIO)) | (misfit == misfit.amin(1, keepdim=True))  # no box goes without
    target, cell = (near & fits).nonzero(as_tuple=True)
    return _pairs(targets, target, cell, iou)


def _in_cells(cells: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each box's centre [T, N, 2], in strides from each cell's centre; and its size [T, 1, 2]."""
    first = targets[:, None, 2:4]
    last = targets[:, None, 4:]
    return ((first + last) / 2 - cells[:, :2]) / cells[:, 2:3], last - first


def _pairs(targets: Tensor, target: Tensor, cell: Tensor, iou: Tensor) -> Assignment:
    return Assignment(targets[target, 0].long(), cell, target, iou[target, cell])
