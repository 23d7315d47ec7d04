"""The default detector's loss."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import complete_box_iou_loss

from defectflow.models.assigner import assign
from defectflow.models.detector import Predictions
from defectflow.models.recipes import Recipe


def detection_loss(predictions: Predictions, targets: Tensor, recipe: Recipe) -> dict[str, Tensor]:
    """The weighted terms, given `targets` [T, 6] as image, class, x0, y0, x1, y1. T may be 0."""
    image, cell, target, quality = assign(predictions, targets, recipe.top_k)
    wanted = torch.zeros_like(predictions.logits)
    wanted[image, cell, targets[target, 1].long()] = quality
    # The floor keeps a batch of mostly good parts from taking a huge step.
    weight = quality.sum().clamp(min=len(wanted) / 2)
    class_loss = functional.binary_cross_entropy_with_logits(predictions.logits, wanted, reduction="sum")
    box_loss = (complete_box_iou_loss(predictions.boxes[image, cell], targets[target, 2:]) * quality).sum()
    return {"class_loss": class_loss / weight, "box_loss": recipe.box_weight * box_loss / weight}
