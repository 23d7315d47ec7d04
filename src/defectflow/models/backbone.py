"""A backbone as stages that each halve the size, and the default one, MobileNetV4."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from defectflow.config.train_groups import NetworkSettings
from defectflow.models.pretrained import StartingWeights, load_weights, timm_classifier

Features = dict[int, Tensor]
"""Feature maps [B, C, H, W] by stride."""


class Backbone(nn.Module):
    """A network that maps images [B, 3, H, W] to a feature map for each stride from 2 to `coarsest`."""

    def __init__(self, stages: Sequence[nn.Module], coarsest: int, random_because: str | None) -> None:
        """`random_because` says why the weights are random, and is None if they are pretrained."""
        super().__init__()
        self.stages = nn.ModuleList(stages[: _stages_down_to(coarsest)])
        self.random_because = random_because
        self._frozen = 0
        with torch.no_grad():
            features = self.eval()(torch.zeros(1, 3, 64, 64))
        self.channels: dict[int, int] = {stride: level.shape[1] for stride, level in features.items()}

    def freeze(self, stride: int) -> None:
        """Fix the weights and batch statistics of the stages down to `stride`, and free the others."""
        self._frozen = _stages_down_to(stride)
        for index, stage in enumerate(self.stages):
            stage.requires_grad_(index >= self._frozen)
        self.train(self.training)

    def fix_wide_filters(self) -> None:
        """Stop training the depthwise filters over 3 × 3. Their gradients take a sixth of a CPU's step."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1 and module.kernel_size[0] > 3:
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.stages[: self._frozen].eval()
        return self

    def forward(self, images: Tensor) -> Features:
        features = {1: images}
        for index, stage in enumerate(self.stages):
            features[2 << index] = stage(features[1 << index])
        return features


def mobilenet_v4(settings: NetworkSettings, weights: StartingWeights, coarsest: int) -> Backbone:
    """Make the default backbone: timm's MobileNetV4 without its last, 960-channel block."""
    classifier = timm_classifier("mobilenetv4", settings.activation)
    random_because = load_weights(classifier, "mobilenetv4", weights)
    stages = [nn.Sequential(classifier.conv_stem, classifier.bn1), *classifier.blocks[:-1]]
    if coarsest >= 16:  # the time saved is worth more than the depth
        last = _stages_down_to(coarsest) - 1
        stages[last] = stages[last][:3]
    return Backbone(stages, coarsest, random_because)


def _stages_down_to(stride: int) -> int:
    return max(stride.bit_length() - 1, 0)
