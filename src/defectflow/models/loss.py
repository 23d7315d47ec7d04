"""The default detector's loss, and what it shares with the loss for anchors."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torchvision.ops import box_iou

from defectflow.config.train_groups import LossSettings
from defectflow.models.assigner import Assigner, Assignment
from defectflow.models.box_losses import BOX_LOSSES, BoxPairs
from defectflow.models.head import HeadOutputs

Losses = dict[str, Tensor]
"""Weighted terms by name, such as `box_loss`. Training minimises their sum."""


class DetectionLoss(nn.Module, ABC):
    """A detector's loss. It assigns boxes to predictions, and adds a box term to the subclass's terms for scores."""

    def __init__(self, settings: LossSettings, assigner: Assigner) -> None:
        super().__init__()
        self.settings = settings
        self.assigner = assigner

    def forward(self, predictions: HeadOutputs, targets: Tensor, area: int) -> Losses:
        """Compute the terms for `targets` [T, 6]: image, class, x0, y0, x1, y1, in images of `area` pixels.

        T may be 0. A class of `-1 - c` marks a scrap of a box of class `c`, which is neither learned nor background.
        """
        scraps = targets[:, 1] < 0
        known = _outside(targets[scraps], predictions)
        targets = targets[~scraps]
        with torch.no_grad():
            iou = box_iou(targets[:, None, 2:], predictions.boxes[targets[:, 0].long()])[:, 0]
            assignment = self.assigner(predictions, targets, iou)
        weights = self.weights(targets, assignment)
        terms = self.score_terms(predictions, targets, assignment, iou, known)
        terms["box_loss"] = self._box_term(predictions, targets, assignment, weights, area)
        # The floor keeps a batch of good parts from taking a huge step.
        total = weights.sum().clamp(min=len(predictions.boxes) / 2)
        return {name: term / total for name, term in terms.items()}

    @abstractmethod
    def weights(self, targets: Tensor, assignment: Assignment) -> Tensor:
        """Return how much each assigned prediction counts [P]."""

    @abstractmethod
    def score_terms(
        self, predictions: HeadOutputs, targets: Tensor, assignment: Assignment, iou: Tensor, known: Tensor
    ) -> Losses:
        """Return the summed terms for classes and objectness.

        `iou` [T, N] is what the assigner was given. `known` [B, N, C] is 0 where a score must not be pushed down.
        """

    def _box_term(
        self, predictions: HeadOutputs, targets: Tensor, assignment: Assignment, weights: Tensor, area: int
    ) -> Tensor:
        boxes = predictions.boxes[assignment.image, assignment.cell]
        pairs = BoxPairs(boxes, targets[assignment.target, 2:], predictions.cells[assignment.cell, 2])
        errors = BOX_LOSSES[self.settings.box_loss](pairs, self.settings.alpha) * weights
        if self.settings.favour_small_boxes:
            errors = errors * (2 - pairs.true_size.prod(1) / area)
        return self.settings.box_weight * errors.sum()


class AnchorFreeLoss(DetectionLoss):
    """The default loss, in which class scores learn how well a box fits, and so stand for objectness too."""

    def weights(self, targets: Tensor, assignment: Assignment) -> Tensor:
        return assignment.quality

    def score_terms(
        self, predictions: HeadOutputs, targets: Tensor, assignment: Assignment, iou: Tensor, known: Tensor
    ) -> Losses:
        assigned = (assignment.image, assignment.cell, targets[assignment.target, 1].long())
        wanted = torch.zeros_like(known).index_put_(assigned, assignment.quality)
        counted = known.index_put(assigned, known.new_ones(()))
        errors = cross_entropy(predictions.logits, wanted, counted, reduction="sum")
        return {"class_loss": self.settings.class_weight * errors}


def _outside(scraps: Tensor, predictions: HeadOutputs) -> Tensor:
    """For each score [B, N, C], 0 if its cell touches a scrap of its class, and otherwise 1."""
    cells = predictions.cells
    reach = cells[:, 2:3] / 2
    touched = ((cells[:, :2] + reach > scraps[:, None, 2:4]) & (cells[:, :2] - reach < scraps[:, None, 4:])).all(2)
    scrap, cell = touched.nonzero(as_tuple=True)
    known = torch.ones_like(predictions.logits)
    known[scraps[scrap, 0].long(), cell, -1 - scraps[scrap, 1].long()] = 0
    return known
