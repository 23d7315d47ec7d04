"""A detector: the backbone, neck and heads that a recipe names."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from defectflow.config.train import TrainParams
from defectflow.models.backbone import Backbone
from defectflow.models.heads import AnchorFreeHead, AnchorHead, Anchors, HeadOutputs
from defectflow.models.loss import detection_losses
from defectflow.models.necks import NECKS, Features

STRIDES = (8, 16, 32)
_POOLED_STRIDES = (8, 16)  # the levels that describe a frame; finer ones cost more to pool than they tell
_MEAN, _STD = 114, 57.6  # ImageNet's over all channels, in 8-bit levels


class _Normalise(torch.autograd.Function):
    """Exported as one dequantisation. In int8 that vanishes, and the first convolution reads the image's own bytes."""

    @staticmethod
    def forward(_: Any, images: Tensor, gain: Tensor, mean: Tensor) -> Tensor:
        return images.float().sub_(mean).mul_(gain)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("DequantizeLinear", *inputs)


class Detector(nn.Module):
    """Maps 8-bit RGB images [B, H, W, 3] to boxes [B, N, 4], scores [B, N, C] and features [B, F]."""

    def __init__(self, recipe: TrainParams, classes: int, weights: str, anchors: Anchors = ()) -> None:
        """`anchors` go from small to large, and are shared evenly among the strides."""
        super().__init__()
        self.recipe, strides = recipe, recipe.strides or STRIDES
        self.register_buffer("gain", torch.tensor(1 / _STD))
        self.register_buffer("mean", torch.tensor(_MEAN, dtype=torch.uint8))
        self.backbone = Backbone(recipe, weights, strides[-1])
        self.neck = NECKS[recipe.neck](recipe, self.backbone.channels, strides)
        self.heads = nn.ModuleList(
            AnchorFreeHead(recipe, width, classes, stride)
            if recipe.assigner == "aligned"
            else AnchorHead(recipe, width, classes, stride, anchors[index * recipe.anchors :][: recipe.anchors])
            for index, (width, stride) in enumerate(zip(self.neck.widths, strides, strict=True))
        )

    def predict(self, images: Tensor) -> HeadOutputs:
        return self._detect(self._features(images))

    def _features(self, images: Tensor) -> Features:
        features: Features = self.backbone(_Normalise.apply(images.permute(0, 3, 1, 2), self.gain, self.mean))
        return features

    def _detect(self, features: Features) -> HeadOutputs:
        levels = self.neck(features)
        *per_image, cells = zip(*(head(level) for head, level in zip(self.heads, levels, strict=True)), strict=True)
        boxes, logits, objectness = (torch.cat(pieces, 1) for pieces in per_image)
        return HeadOutputs(boxes, logits, objectness, torch.cat(cells))

    def losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """`targets` [T, 6] holds image, class, x0, y0, x1, y1. T may be 0."""
        return detection_losses(self.predict(images), targets, images.shape[1] * images.shape[2], self.recipe)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self._features(images)
        boxes, logits, objectness, _ = self._detect(features)
        if self.recipe.assigner == "aligned":
            scores = logits.sigmoid()
        else:
            scores = objectness.sigmoid() * (logits.sigmoid() if logits.shape[2] > 1 else 1)
        return boxes, scores, _pooled(features)


def _pooled(features: Features) -> Tensor:
    """Average the backbone's features over the image, for the frame check."""
    strides = [stride for stride in _POOLED_STRIDES if stride in features] or [max(features)]
    return torch.cat([functional.adaptive_avg_pool2d(features[stride], 1) for stride in strides], 1).flatten(1)
