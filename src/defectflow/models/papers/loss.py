"""The loss of the YOLOs, for heads with anchors."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from defectflow.models.assigner import Assignment
from defectflow.models.head import HeadOutputs
from defectflow.models.loss import DetectionLoss, Losses


class AnchorLoss(DetectionLoss):
    """A loss in which every anchor learns an objectness, and only the assigned ones learn a class."""

    def weights(self, assignment: Assignment) -> Tensor:
        return torch.ones_like(assignment.quality)

    def score_terms(
        self, predictions: HeadOutputs, targets: Tensor, assignment: Assignment, iou: Tensor, known: Tensor
    ) -> Losses:
        settings = self.settings
        image, cell, target, quality = assignment
        objectness = predictions.objectness[..., 0]
        wanted = torch.zeros_like(objectness)
        counted = wanted.index_add(0, targets[:, 0].long(), (iou > settings.ignore_iou).float()).eq(0).float()
        counted *= known.amin(2)
        wanted[image, cell] = quality if settings.iou_objectness else 1.0
        counted[image, cell] = 1.0
        terms = {"object_loss": settings.object_weight * cross_entropy(objectness, wanted, counted, reduction="sum")}
        classes = predictions.logits.shape[2]
        if classes > 1:
            labels = one_hot(targets[target, 1].long(), classes).float()
            logits = predictions.logits[image, cell]
            terms["class_loss"] = settings.class_weight * cross_entropy(logits, labels, reduction="sum")
        return terms
