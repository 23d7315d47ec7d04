"""Task-aligned assignment (Feng and others, TOOD, 2021): each box goes to the predictions that fit it best."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from defectflow.models.detector import Predictions

_SCORE_POWER, _IOU_POWER = 0.5, 4.0


class Assignment(NamedTuple):
    """The P predictions that learn a box."""

    image: Tensor
    cell: Tensor
    target: Tensor
    """The row in the batch's targets."""
    quality: Tensor
    """The score to learn: the best IoU that any prediction has with the box, less for those less aligned."""


@torch.no_grad()
def assign(predictions: Predictions, targets: Tensor, top_k: int) -> Assignment:
    """`targets` [T, 6] holds image, class, x0, y0, x1, y1."""
    boxes, logits, cells = predictions
    image, label, truth = targets[:, 0].long(), targets[:, 1].long(), targets[:, None, 2:]
    iou = box_iou(truth, boxes[image])[:, 0]  # [T, N]
    alignment = logits[image, :, label].sigmoid() ** _SCORE_POWER * iou**_IOU_POWER + 1e-12

    # A box thinner than the finest stride may hold no cell's centre, so it reaches half that stride.
    centre, half = (truth[..., :2] + truth[..., 2:]) / 2, (truth[..., 2:] - truth[..., :2]) / 2
    inside = ((cells[:, :2] - centre).abs() <= half.clamp(min=cells[:, 2].min() / 2)).all(-1)
    alignment, cell = (alignment * inside).topk(min(top_k, len(cells)))  # [T, k]
    iou = iou.gather(1, cell) * (alignment > 0)

    # A cell that two boxes want goes to the one that it overlaps most.
    slot = image[:, None] * len(cells) + cell
    best = iou.new_zeros(len(boxes) * len(cells)).scatter_reduce(0, slot.flatten(), iou.flatten(), "amax")
    wins = (iou > 0) & (iou == best[slot])
    alignment, iou = alignment * wins, iou * wins
    quality = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-12) * iou.amax(1, keepdim=True)
    target, rank = wins.nonzero(as_tuple=True)
    return Assignment(image[target], cell[target, rank], target, quality[target, rank])
