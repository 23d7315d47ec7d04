"""A timm classifier, cut into the stages that feed the neck."""

from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from defectflow.errors import InputError, ServiceError
from defectflow.models.recipes import Recipe


class Backbone(nn.Module):
    """Maps images [B, 3, H, W] to one feature map for each of the recipe's strides."""

    def __init__(self, recipe: Recipe, weights: str, frozen: bool) -> None:
        super().__init__()
        net = _classifier(recipe.backbone, weights)
        # Stage i halves the size to stride 2^(i+1). The classifier's last, wide 1 × 1 block is left out.
        stages = [nn.Sequential(net.conv_stem, net.bn1), *net.blocks[:-1]]
        stages = stages[: max(recipe.strides).bit_length() - 1]
        cut = recipe.frozen_stride.bit_length() - 1 if frozen else 0
        self.frozen = nn.Sequential(*stages[:cut]).requires_grad_(False)
        self.stages = nn.ModuleList(stages[cut:])
        self.levels = len(recipe.strides)
        with torch.no_grad():
            self.channels = [level.shape[1] for level in self.eval()(torch.zeros(1, 3, 32, 32))]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.frozen.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.frozen(images)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[-self.levels :]


def _classifier(name: str, weights: str) -> Any:
    """`weights` is "pretrained", "random", or a local file."""
    if weights == "random":
        return timm.create_model(name)
    if weights == "pretrained":
        try:
            return timm.create_model(name, pretrained=True)
        except Exception as error:
            raise ServiceError(
                f"The pretrained weights timm/{name} could not be downloaded ({type(error).__name__}). "
                "Set train.weights to a local copy of their model.safetensors, "
                "or to 'random' to start without them, which needs far longer training."
            ) from error
    try:
        return timm.create_model(name, checkpoint_path=weights)
    except Exception as error:
        raise InputError(f"train.weights: {weights} does not hold the weights of timm/{name}.") from error
