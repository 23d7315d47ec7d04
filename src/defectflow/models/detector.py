"""A detector: the backbone, neck and heads that a recipe names."""

import torch
from torch import Tensor, nn

from defectflow.models.backbone import Backbone
from defectflow.models.heads import AnchorFreeHead, AnchorHead, Anchors, Predictions
from defectflow.models.loss import detection_losses
from defectflow.models.necks import NECKS
from defectflow.params import TrainParams

STRIDES = (8, 16, 32)
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in 8-bit levels


class Detector(nn.Module):
    """Maps 8-bit RGB images [B, H, W, 3] to boxes [B, N, 4] and scores [B, N, C]."""

    mean: Tensor
    gain: Tensor

    def __init__(self, recipe: TrainParams, classes: int, weights: str, anchors: Anchors = ()) -> None:
        """`anchors` go from small to large, and are shared evenly among the strides."""
        super().__init__()
        self.recipe, strides = recipe, recipe.strides or STRIDES
        self.register_buffer("mean", torch.tensor(_MEAN).view(1, 3, 1, 1))
        self.register_buffer("gain", 1 / torch.tensor(_STD).view(1, 3, 1, 1))
        self.backbone = Backbone(recipe, weights, strides[-1])
        self.neck = NECKS[recipe.neck](recipe, self.backbone.channels, strides)
        self.heads = nn.ModuleList(
            AnchorFreeHead(recipe, width, classes, stride)
            if recipe.assigner == "aligned"
            else AnchorHead(recipe, width, classes, stride, anchors[index * recipe.anchors :][: recipe.anchors])
            for index, (width, stride) in enumerate(zip(self.neck.widths, strides, strict=True))
        )

    def predict(self, images: Tensor) -> Predictions:
        levels = self.neck(self.backbone((images.permute(0, 3, 1, 2).float() - self.mean) * self.gain))
        *per_image, cells = zip(*(head(level) for head, level in zip(self.heads, levels, strict=True)), strict=True)
        boxes, logits, objectness = (torch.cat(pieces, 1) for pieces in per_image)
        return Predictions(boxes, logits, objectness, torch.cat(cells))

    def losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """`targets` [T, 6] holds image, class, x0, y0, x1, y1. T may be 0."""
        return detection_losses(self.predict(images), targets, images.shape[1] * images.shape[2], self.recipe)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, logits, objectness, _ = self.predict(images)
        if self.recipe.assigner == "aligned":
            return boxes, logits.sigmoid()
        return boxes, objectness.sigmoid() * (logits.sigmoid() if logits.shape[2] > 1 else 1)
