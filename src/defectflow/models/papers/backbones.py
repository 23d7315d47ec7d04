"""The papers' backbones: three of timm's classifiers, and five that have no pretrained weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from timm.layers.helpers import make_divisible
from timm.models import cspnet, efficientnet
from torch import nn

from defectflow.config.train_groups import NetworkSettings
from defectflow.errors import InputError
from defectflow.models.backbone import Backbone
from defectflow.models.layers import ACTIVATIONS, Blocks
from defectflow.models.papers.layers import CrossStage, DenseBlock, PyramidPooling, Unnormalised, alternating
from defectflow.models.pretrained import StartingWeights, load_weights, timm_classifier

# Table 2 of Sandler and others (2018), after its first block: channels, repeats and stride.
_MOBILENET_V2_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_MOBILENET_V2_LAST_WIDTH = 1280


def paper_backbone(settings: NetworkSettings, weights: StartingWeights, coarsest: int) -> Backbone:
    """Make any backbone but the default one."""
    name = settings.backbone
    if name in _OWN_STAGES:
        if weights.source not in ("pretrained", "random"):
            raise InputError(f"train.weights: the {name} backbone takes no file.")
        return Backbone(_OWN_STAGES[name](settings), coarsest, f"there are no pretrained ones for {name}")

    activation = settings.activation or ("leaky_relu" if name == "darknet53" else None)
    scaled = name in _SCALED and (settings.width, settings.depth) != (1, 1)
    classifier = _SCALED[name](settings) if scaled else timm_classifier(name, activation)
    random_because: str | None = "no pretrained ones fit this width and depth"
    if not (scaled and weights.source == "pretrained"):
        random_because = load_weights(classifier, name, weights)
    return Backbone(_TIMM_STAGES[name](classifier), coarsest, random_because)


def _scaled_mobilenet_v2(settings: NetworkSettings) -> Any:
    def wide(channels: int) -> int:
        return int(make_divisible(channels * settings.width, 8))  # type: ignore[no-untyped-call]

    def stage(kind: str, channels: int, repeats: int, stride: int, **more: float) -> list[Any]:
        block = {"block_type": kind, "out_chs": channels, "stride": stride, "dw_kernel_size": 3, "act_layer": None}
        return [block | more for _ in range(math.ceil(repeats * settings.depth))]

    network = efficientnet.EfficientNet(
        [stage("ds", 16, 1, 1), *(stage("ir", *sizes, exp_ratio=6.0) for sizes in _MOBILENET_V2_STAGES)],
        num_features=max(_MOBILENET_V2_LAST_WIDTH, wide(_MOBILENET_V2_LAST_WIDTH)),
        round_chs_fn=wide,
        act_layer=ACTIVATIONS[settings.activation] if settings.activation else nn.ReLU6,
    )
    # MobileNetV2 never narrows its last convolution, but the papers' detectors do.
    blocks = Blocks(settings, settings.activation or "relu")
    network.conv_head = blocks.conv(network.conv_head.in_channels, blocks.wide(_MOBILENET_V2_LAST_WIDTH))
    network.bn2 = nn.Identity()
    return network


def _scaled_darknet53(settings: NetworkSettings) -> Any:
    activation = settings.activation or "leaky_relu"
    blocks = Blocks(settings, activation)
    full: Any = cspnet.model_cfgs["darknet53"]
    stem = replace(full.stem, out_chs=blocks.wide(32))
    widths = tuple(map(blocks.wide, full.stages.out_chs))
    stages = replace(full.stages, out_chs=widths, depth=tuple(map(blocks.deep, full.stages.depth)))
    return cspnet.CspNet(replace(full, stem=stem, stages=stages), act_layer=ACTIVATIONS[activation])


def _csp(settings: NetworkSettings) -> list[nn.Module]:
    """YOLOv5s's sizes."""
    blocks = Blocks(settings, settings.activation or "silu")
    widths = [blocks.wide(32 << step) for step in range(5)]
    stages: list[nn.Module] = [blocks.conv(3, widths[0], 6, 2)]
    for (inputs, outputs), repeats in zip(pairwise(widths), (1, 3, 3, 1), strict=True):
        last = len(stages) == 4
        pooling = [PyramidPooling(blocks, outputs)] if last else []
        halving = blocks.conv(inputs, outputs, 3, 2)
        stages.append(nn.Sequential(halving, *pooling, CrossStage(blocks, outputs, outputs, repeats, not last)))
    return stages


def _darknet19(settings: NetworkSettings) -> list[nn.Module]:
    blocks = Blocks(settings, settings.activation or "leaky_relu")
    pairs = [0, *map(blocks.deep, (1, 1, 2, 2))]
    return _pooled_stages(blocks, [blocks.wide(32 << step) for step in range(6)], pairs)


def _tiny(settings: NetworkSettings) -> list[nn.Module]:
    """Tiny YOLOv2. In `tiny-dense`, a dense block takes the place of its last two convolutions."""
    blocks = Blocks(settings, settings.activation or "leaky_relu")
    *widths, last = (blocks.wide(16 << step) for step in range(7))
    stages = _pooled_stages(blocks, widths, [0] * 5)
    ending: list[nn.Module]
    if settings.backbone == "tiny-dense":
        ending = [DenseBlock(blocks, widths[5], growth=blocks.wide(64), layers=blocks.deep(4))]
    else:
        ending = [blocks.conv(widths[5], last, 3), blocks.conv(last, last, 3)]
    same_size_pooling = [nn.ReplicationPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, stride=1)]
    stages[4] = nn.Sequential(stages[4], *same_size_pooling, *ending)
    return stages


def _lite(settings: NetworkSettings) -> list[nn.Module]:
    """YOLO-LITE (Huang and others, 2018): six convolutions without batch norm. The head's is its seventh layer."""
    activation = settings.activation or "leaky_relu"
    widths = [3, *map(Blocks(settings, activation).wide, (16, 32, 64, 128, 128, 256))]
    *pooled, last = (Unnormalised(inputs, outputs, activation) for inputs, outputs in pairwise(widths))
    stages: list[nn.Module] = [nn.Sequential(layer, nn.MaxPool2d(2)) for layer in pooled]
    stages[4] = nn.Sequential(stages[4], last)
    return stages


def _pooled_stages(blocks: Blocks, widths: list[int], pairs: list[int]) -> list[nn.Module]:
    """Darknet's five stages, each of which starts with max pooling."""
    stages: list[nn.Module] = [
        nn.Sequential(nn.MaxPool2d(2), alternating(blocks, inputs, outputs, count))
        for (inputs, outputs), count in zip(pairwise(widths), pairs, strict=True)
    ]
    stages[0] = nn.Sequential(blocks.conv(3, widths[0], 3), stages[0])
    return stages


_OWN_STAGES = {"csp": _csp, "darknet19": _darknet19, "tiny": _tiny, "tiny-dense": _tiny, "lite": _lite}
_SCALED = {"mobilenetv2": _scaled_mobilenet_v2, "darknet53": _scaled_darknet53}
_TIMM_STAGES: dict[str, Callable[[Any], list[nn.Module]]] = {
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
