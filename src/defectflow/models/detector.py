"""A detector: a backbone, a neck, and a head for each stride."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from defectflow.models.backbone import Backbone, Features
from defectflow.models.head import Head, HeadOutputs
from defectflow.models.neck import Neck

STRIDES = (8, 16, 32)
_POOLED_STRIDES = (8, 16)  # the levels that describe a frame; finer ones cost more to pool than they tell
_MEAN = 114  # ImageNet's over all channels, in 8-bit levels
_STD = 57.6


class _Normalise(torch.autograd.Function):
    """Exported as one dequantisation. In int8 that vanishes, and the first convolution reads the image's own bytes."""

    @staticmethod
    def forward(_: Any, images: Tensor, gain: Tensor, mean: Tensor) -> Tensor:
        return images.float().sub_(mean).mul_(gain)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("DequantizeLinear", *inputs)


class Detector(nn.Module):
    """A network that maps 8-bit RGB images [B, H, W, 3] to boxes [B, N, 4], scores [B, N, C] and features [B, F]."""

    def __init__(self, backbone: Backbone, neck: Neck, heads: Sequence[Head]) -> None:
        super().__init__()
        self.register_buffer("gain", torch.tensor(1 / _STD))
        self.register_buffer("mean", torch.tensor(_MEAN, dtype=torch.uint8))
        self.backbone = backbone
        self.neck = neck
        self.heads = nn.ModuleList(heads)
        self.scores = heads[0].scores

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self._features(images)
        outputs = self._detect(features)
        return outputs.boxes, self.scores(outputs), _pooled(features)

    def predict(self, images: Tensor) -> HeadOutputs:
        """Return the heads' raw outputs, which the loss reads."""
        return self._detect(self._features(images))

    def _features(self, images: Tensor) -> Features:
        features: Features = self.backbone(_Normalise.apply(images.permute(0, 3, 1, 2), self.gain, self.mean))
        return features

    def _detect(self, features: Features) -> HeadOutputs:
        levels = self.neck(features)
        *per_image, cells = zip(*(head(level) for head, level in zip(self.heads, levels, strict=True)), strict=True)
        boxes, logits, objectness = (torch.cat(pieces, 1) for pieces in per_image)
        return HeadOutputs(boxes, logits, objectness, torch.cat(cells))


def _pooled(features: Features) -> Tensor:
    """Average the backbone's features over the image, for the frame check."""
    strides = [stride for stride in _POOLED_STRIDES if stride in features] or [max(features)]
    return torch.cat([functional.adaptive_avg_pool2d(features[stride], 1) for stride in strides], 1).flatten(1)
