"""A detector's weighted loss terms."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot
from torchvision.ops import box_iou

from defectflow.config.train import TrainParams
from defectflow.models.assigner import ASSIGNERS
from defectflow.models.box_losses import box_loss
from defectflow.models.heads import HeadOutputs


def detection_losses(predictions: HeadOutputs, targets: Tensor, area: int, recipe: TrainParams) -> dict[str, Tensor]:
    """`targets` [T, 6] holds image, class, x0, y0, x1, y1, in images of `area` pixels. T may be 0."""
    boxes, logits, objectness, cells = predictions
    with torch.no_grad():
        iou = box_iou(targets[:, None, 2:], boxes[targets[:, 0].long()])[:, 0]
        image, cell, target, quality = ASSIGNERS[recipe.assigner](predictions, targets, iou)
    label, truth = targets[target, 1].long(), targets[target, 2:]

    if recipe.assigner == "aligned":  # the class scores stand for objectness too
        weight, wanted = quality, torch.zeros_like(logits)
        wanted[image, cell, label] = quality
        terms = {"class_loss": recipe.class_weight * cross_entropy(logits, wanted, reduction="sum")}
    else:
        weight, wanted = torch.ones_like(quality), torch.zeros_like(objectness[..., 0])
        counted = wanted.index_add(0, targets[:, 0].long(), (iou > recipe.ignore_iou).float()).eq(0).float()
        wanted[image, cell], counted[image, cell] = quality if recipe.iou_objectness else 1.0, 1.0
        terms = {
            "object_loss": recipe.object_weight * cross_entropy(objectness[..., 0], wanted, counted, reduction="sum")
        }
        if (classes := logits.shape[2]) > 1:
            named = one_hot(label, classes).float()
            terms["class_loss"] = recipe.class_weight * cross_entropy(logits[image, cell], named, reduction="sum")

    errors = box_loss(recipe.box_loss, boxes[image, cell], truth, cells[cell, 2], recipe.alpha) * weight
    if recipe.favour_small_boxes:
        errors = errors * (2 - (truth[:, 2:] - truth[:, :2]).prod(1) / area)
    terms["box_loss"] = recipe.box_weight * errors.sum()
    total = weight.sum().clamp(min=len(boxes) / 2)  # the floor keeps a batch of good parts from taking a huge step
    return {name: term / total for name, term in terms.items()}
