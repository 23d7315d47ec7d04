"""The loss of the YOLOs, for heads with anchors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from defectflow.config.train_groups import LossSettings
from defectflow.models.assigner import Assigner, Assignment
from defectflow.models.head import HeadOutputs
from defectflow.models.loss import DetectionLoss, Losses


class AnchorLoss(DetectionLoss):
    """A loss in which every anchor learns an objectness, and only the assigned ones learn a class."""

    def __init__(self, settings: LossSettings, assigner: Assigner, class_weights: Sequence[float] = ()) -> None:
        """With `class_weights`, all that a box teaches is multiplied by the weight of its class."""
        super().__init__(settings, assigner)
        self.class_weights = class_weights

    def weights(self, targets: Tensor, assignment: Assignment) -> Tensor:
        if not self.class_weights:
            return torch.ones_like(assignment.quality)
        return targets.new_tensor(self.class_weights)[targets[assignment.target, 1].long()]

    def score_terms(
        self, predictions: HeadOutputs, targets: Tensor, assignment: Assignment, iou: Tensor, known: Tensor
    ) -> Losses:
        settings = self.settings
        image, cell, target, quality = assignment
        weights = self.weights(targets, assignment)
        objectness = predictions.objectness[..., 0]
        wanted = torch.zeros_like(objectness)
        counted = wanted.index_add(0, targets[:, 0].long(), (iou > settings.ignore_iou).float()).eq(0).float()
        counted *= known.amin(2)
        wanted[image, cell] = quality if settings.iou_objectness else 1.0
        counted[image, cell] = weights
        terms = {"object_loss": settings.object_weight * cross_entropy(objectness, wanted, counted, reduction="sum")}
        classes = predictions.logits.shape[2]
        if classes > 1:
            labels = one_hot(targets[target, 1].long(), classes).float()
            logits = predictions.logits[image, cell]
            terms["class_loss"] = settings.class_weight * cross_entropy(
                logits, labels, weights[:, None], reduction="sum"
            )
        return terms
