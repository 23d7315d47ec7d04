"""Necks. Each maps the backbone's features, by stride, to one level for each head, finest first."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from defectflow.config.train import TrainParams
from defectflow.models.layers import Blocks, CrossStage, normalised

Features = dict[int, Tensor]


def _doubled(level: Tensor) -> Tensor:
    return functional.interpolate(level, scale_factor=2.0)


class Neck(nn.Module):
    """By itself, it passes the features on. `widths` are its levels' channels."""

    def __init__(self, recipe: TrainParams, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__()
        self.strides, self.widths = strides, [channels[stride] for stride in strides]

    def forward(self, features: Features) -> list[Tensor]:
        return [features[stride] for stride in self.strides]


class Light(Neck):
    """Adds each coarser level to the next finer one, in 64 channels."""

    def __init__(self, recipe: TrainParams, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(recipe, channels, strides)
        blocks = Blocks(recipe, "relu")
        width = blocks.wide(64)
        self.lateral = nn.ModuleList(normalised(count, width) for count in self.widths)
        self.blend = nn.ModuleList(blocks.separable(width) for _ in strides)
        self.widths = [width] * len(strides)

    def forward(self, features: Features) -> list[Tensor]:
        levels: list[Tensor] = []
        for stride, lateral, blend in reversed(list(zip(self.strides, self.lateral, self.blend, strict=True))):
            level = lateral(features[stride])
            levels.insert(0, blend(level + _doubled(levels[0]) if levels else level))
        return levels


class Yolov3(Neck):
    """Five convolutions at each level. Their result feeds its head and, upsampled, joins the next finer feature."""

    def __init__(self, recipe: TrainParams, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(recipe, channels, strides)
        blocks, routed = Blocks(recipe, "leaky_relu"), 0
        self.bodies, self.outputs, self.routes = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        self.widths = [2 * blocks.wide(16 * stride) for stride in strides]
        for stride in reversed(strides):
            half = blocks.wide(16 * stride)
            middle = blocks.alternating(half, 2 * half, blocks.deep(2) - 1)
            self.bodies.append(
                nn.Sequential(blocks.conv(channels[stride] + routed, half), middle, blocks.conv(2 * half, half))
            )
            self.outputs.append(blocks.conv(half, 2 * half, 3))
            if stride != strides[0]:
                self.routes.append(blocks.conv(half, routed := half // 2))

    def forward(self, features: Features) -> list[Tensor]:
        levels: list[Tensor] = []
        routed: list[Tensor] = []
        for index, stride in enumerate(reversed(self.strides)):
            body = self.bodies[index](torch.cat([*routed, features[stride]], 1))
            levels.insert(0, self.outputs[index](body))
            if index < len(self.routes):
                routed = [_doubled(self.routes[index](body))]
        return levels


class PathAggregation(Neck):
    """PANet (Liu and others, 2018): down to the finest level, and back up again."""

    def __init__(self, recipe: TrainParams, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(recipe, channels, strides)
        blocks = Blocks(recipe, "silu")
        steps = [(channels[stride], channels[2 * stride]) for stride in strides[:-1]]
        self.narrow = nn.ModuleList(blocks.conv(coarse, fine) for fine, coarse in steps)
        self.down = nn.ModuleList(CrossStage(blocks, 2 * fine, fine, 1, False) for fine, _ in steps)
        self.shrink = nn.ModuleList(blocks.conv(fine, fine, 3, 2) for fine, _ in steps)
        self.up = nn.ModuleList(CrossStage(blocks, 2 * fine, coarse, 1, False) for fine, coarse in steps)

    def forward(self, features: Features) -> list[Tensor]:
        levels = super().forward(features)
        for fine in reversed(range(len(levels) - 1)):
            levels[fine + 1] = self.narrow[fine](levels[fine + 1])
            levels[fine] = self.down[fine](torch.cat([_doubled(levels[fine + 1]), levels[fine]], 1))
        for fine in range(len(levels) - 1):
            levels[fine + 1] = self.up[fine](torch.cat([self.shrink[fine](levels[fine]), levels[fine + 1]], 1))
        return levels


class Passthrough(Neck):
    """The stride-16 feature, reorganised to stride 32 and joined with the last. YOLOv2's has more convolutions."""

    def __init__(self, recipe: TrainParams, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(recipe, channels, strides)
        blocks = Blocks(recipe, "leaky_relu")
        self.fine: nn.Module = nn.Identity()
        self.coarse: nn.Module = nn.Identity()
        if recipe.neck == "fused":
            self.widths = [blocks.wide(512)]
            self.join = blocks.conv(4 * channels[16] + channels[32], self.widths[0])
        else:
            wide, narrow = blocks.wide(1024), blocks.wide(64)
            self.widths, self.fine = [wide], blocks.conv(channels[16], narrow)
            self.coarse = nn.Sequential(blocks.conv(channels[32], wide, 3), blocks.conv(wide, wide, 3))
            self.join = blocks.conv(4 * narrow + wide, wide, 3)

    def forward(self, features: Features) -> list[Tensor]:
        reorganised = functional.pixel_unshuffle(self.fine(features[16]), 2)
        return [self.join(torch.cat([reorganised, self.coarse(features[32])], 1))]


NECKS: dict[str, type[Neck]] = {
    "light": Light,
    "yolov3": Yolov3,
    "pan": PathAggregation,
    "passthrough": Passthrough,
    "fused": Passthrough,
    "none": Neck,
}
