"""Backbones, each as five stages that halve the size, down to stride 32."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import huggingface_hub
import timm
import torch
from timm.models import cspnet, efficientnet, load_checkpoint
from torch import Tensor, nn

from defectflow.config.train import TrainParams
from defectflow.errors import InputError, ServiceError
from defectflow.models.layers import ACTIVATIONS, Blocks, CrossStage, PyramidPooling

TIMM_NAMES = {
    "mobilenetv4": "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "resnet18": "resnet18.a1_in1k",
    "darknet53": "darknet53.c2ns_in1k",
}
_FILE = "model.safetensors"
_SCALED = ("mobilenetv2", "darknet53")  # by width and depth, after which no pretrained weights fit


class Backbone(nn.Module):
    """Maps images [B, 3, H, W] to a feature map for each stride from 2 to the recipe's coarsest."""

    def __init__(self, recipe: TrainParams, weights: str, coarsest: int) -> None:
        super().__init__()
        self.random_because: str | None
        if recipe.backbone in TIMM_NAMES:
            classifier, self.random_because = _classifier(recipe, weights)
            stages = _TIMM_STAGES[recipe.backbone](classifier)
            if recipe.backbone == "mobilenetv4" and coarsest >= 16:  # the time saved is worth more than the depth
                stages[coarsest.bit_length() - 2] = classifier.blocks[coarsest.bit_length() - 3][:3]
        else:
            if weights not in ("pretrained", "random"):
                raise InputError(f"train.weights: the {recipe.backbone} backbone takes no file.")
            stages, self.random_because = _own_stages(recipe), f"there are no pretrained ones for {recipe.backbone}"
        self.stages = nn.ModuleList(stages[: coarsest.bit_length() - 1])
        self._frozen = 0
        with torch.no_grad():
            self.channels = {stride: level.shape[1] for stride, level in self.eval()(torch.zeros(1, 3, 64, 64)).items()}

    def freeze(self, stride: int) -> None:
        """Fix the weights and batch statistics of the stages down to `stride`, and free the others."""
        self._frozen = max(stride.bit_length() - 1, 0)
        for index, stage in enumerate(self.stages):
            stage.requires_grad_(index >= self._frozen)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.stages[: self._frozen].eval()
        return self

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        features = {1: images}
        for index, stage in enumerate(self.stages):
            features[2 << index] = stage(features[1 << index])
        return features


_TIMM_STAGES: dict[str, Callable[[Any], list[nn.Module]]] = {
    # Without its last, 960-channel block.
    "mobilenetv4": lambda net: [nn.Sequential(net.conv_stem, net.bn1), *net.blocks[:-1]],
    "mobilenetv2": lambda net: [
        nn.Sequential(net.conv_stem, net.bn1, net.blocks[0]),
        *net.blocks[1:3],
        net.blocks[3:5],
        nn.Sequential(*net.blocks[5:], net.conv_head, net.bn2),
    ],
    "resnet18": lambda net: [
        nn.Sequential(net.conv1, net.bn1, net.act1),
        nn.Sequential(net.maxpool, net.layer1),
        *(net.layer2, net.layer3, net.layer4),
    ],
    "darknet53": lambda net: [nn.Sequential(net.stem, net.stages[0]), *net.stages[1:]],
}


def _classifier(recipe: TrainParams, weights: str) -> tuple[Any, str | None]:
    """timm's network, and why its weights are random if they are. `weights` may name a local file."""
    name = TIMM_NAMES[recipe.backbone]
    options: dict[str, Any] = {}
    if activation := recipe.activation or ("leaky_relu" if recipe.backbone == "darknet53" else None):
        options["act_layer"] = ACTIVATIONS[activation]
    scaled = recipe.backbone in _SCALED and (recipe.width, recipe.depth) != (1, 1)
    classifier = _scaled(recipe, options) if scaled else timm.create_model(name, **options)
    if weights == "random":
        return classifier, "train.weights says so"
    if weights == "pretrained":
        if scaled:
            return classifier, "no pretrained ones fit this width and depth"
        try:  # weights that are cached need no connection
            cached = huggingface_hub.try_to_load_from_cache(f"timm/{name}", _FILE)
            weights = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(f"timm/{name}", _FILE)
        except Exception as error:
            failure = f"the pretrained weights timm/{name} could not be downloaded ({type(error).__name__})"
            if recipe.recipe != "default":  # a paper's recipe is for comparing, and its results say how it started
                return classifier, failure
            raise ServiceError(
                f"Training cannot start: {failure}. Set train.weights to a local copy of their {_FILE}, "
                "or to 'random' to start without them, which needs far longer training."
            ) from error
    try:
        load_checkpoint(classifier, weights)
    except Exception as error:
        raise InputError(f"train.weights: {weights} does not hold the weights of timm/{name}.") from error
    return classifier, None


def _scaled(recipe: TrainParams, options: dict[str, Any]) -> Any:
    blocks = Blocks(recipe, recipe.activation or "relu")
    if recipe.backbone == "mobilenetv2":
        network = efficientnet._gen_mobilenet_v2("mobilenetv2_100", recipe.width, recipe.depth, **options)  # type: ignore[no-untyped-call]
        # timm never narrows the last 1280 channels.
        network.conv_head, network.bn2 = blocks.conv(network.conv_head.in_channels, blocks.wide(1280)), nn.Identity()
        return network
    full = cspnet.model_cfgs["darknet53"]
    sizes: dict[str, Any] = {
        "out_chs": tuple(map(blocks.wide, full.stages.out_chs)),
        "depth": tuple(map(blocks.deep, full.stages.depth)),
    }
    stem, stages = replace(full.stem, out_chs=blocks.wide(32)), replace(full.stages, **sizes)
    return cspnet.CspNet(replace(full, stem=stem, stages=stages), **options)


def _own_stages(recipe: TrainParams) -> list[nn.Module]:
    blocks = Blocks(recipe, recipe.activation or ("silu" if recipe.backbone == "csp" else "leaky_relu"))
    widths = [blocks.wide((16 if recipe.backbone == "tiny" else 32) << step) for step in range(7)]
    steps = list(pairwise(widths))
    pool = partial(nn.MaxPool2d, 2)
    if recipe.backbone == "csp":  # YOLOv5s's sizes
        stages: list[nn.Module] = [blocks.conv(3, widths[0], 6, 2)]
        for (inputs, outputs), repeats in zip(steps, (1, 3, 3, 1), strict=False):
            last = len(stages) == 4
            middle = [PyramidPooling(blocks, outputs)] if last else []
            stages.append(
                nn.Sequential(
                    blocks.conv(inputs, outputs, 3, 2), *middle, CrossStage(blocks, outputs, outputs, repeats, not last)
                )
            )
        return stages
    pairs = (0, 1, 1, 2, 2) if recipe.backbone == "darknet19" else (0,) * 5
    stages = [
        nn.Sequential(pool(), blocks.alternating(*step, count and blocks.deep(count)))
        for step, count in zip(steps, pairs, strict=False)
    ]
    stages[0] = nn.Sequential(blocks.conv(3, widths[0], 3), stages[0])
    if recipe.backbone == "tiny":
        same_size = nn.ReplicationPad2d((0, 1, 0, 1)), pool(stride=1)
        stages[4] = nn.Sequential(
            stages[4], *same_size, blocks.conv(*steps[5], 3), blocks.conv(widths[6], widths[6], 3)
        )
    return stages
