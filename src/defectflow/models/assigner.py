"""The default assigner. An assigner decides which predictions learn which box."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from defectflow.models.head import HeadOutputs

_SCORE_POWER = 0.5
_IOU_POWER = 4.0
_TOP_K = 10
_LEAST_QUALITY = 0.4  # a tiny box hardly overlaps any first guess, and would never start to be learned


class Assignment(NamedTuple):
    """The P predictions that learn a box."""

    image: Tensor
    cell: Tensor
    target: Tensor
    """The row in the batch's targets."""
    quality: Tensor
    """How well the prediction fits its box, from 0 to 1."""


Assigner = Callable[[HeadOutputs, Tensor, Tensor], Assignment]
"""It takes the predictions, the targets [T, 6] as image, class, x0, y0, x1, y1, and the IoU [T, N] of every target
with every prediction in its image."""


def aligned(predictions: HeadOutputs, targets: Tensor, iou: Tensor) -> Assignment:
    """Assign a box to the predictions inside it whose score and IoU are highest together.

    This is TOOD's rule (Feng and others, 2021). The quality is the best IoU that any of them has, less for those
    that are less aligned.
    """
    boxes, logits, _, cells = predictions
    image = targets[:, 0].long()
    label = targets[:, 1].long()
    truth = targets[:, None, 2:]
    alignment = logits[image, :, label].sigmoid() ** _SCORE_POWER * iou**_IOU_POWER + 1e-12

    # A box thinner than the finest stride may hold no cell's centre, so it reaches a whole such stride.
    centre = (truth[..., :2] + truth[..., 2:]) / 2
    half = (truth[..., 2:] - truth[..., :2]) / 2
    inside = ((cells[:, :2] - centre).abs() <= half.clamp(min=cells[:, 2].min())).all(-1)
    alignment, cell = (alignment * inside).topk(min(_TOP_K, len(cells)))  # [T, k]
    iou = iou.gather(1, cell) * (alignment > 0)

    # A cell that two boxes want goes to the one that it overlaps most.
    slot = image[:, None] * len(cells) + cell
    best = iou.new_zeros(len(boxes) * len(cells)).scatter_reduce(0, slot.flatten(), iou.flatten(), "amax")
    wins = (iou > 0) & (iou == best[slot])
    alignment = alignment * wins
    iou = iou * wins
    quality = (
        alignment
        / alignment.amax(1, keepdim=True).clamp(min=1e-12)
        * iou.amax(1, keepdim=True).clamp(min=_LEAST_QUALITY)
    )
    target, rank = wins.nonzero(as_tuple=True)
    return Assignment(image[target], cell[target, rank], target, quality[target, rank])
