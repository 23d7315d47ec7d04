"""The necks of YOLOv2, YOLOv3 and YOLOv5."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from defectflow.config.train_groups import NetworkSettings
from defectflow.models.backbone import Features
from defectflow.models.layers import Blocks
from defectflow.models.neck import Neck, doubled
from defectflow.models.papers.layers import CrossStage, alternating


class Yolov3(Neck):
    """YOLOv3's neck: five convolutions at each level, which feed its head and, upsampled, the next finer level."""

    def __init__(self, settings: NetworkSettings, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(settings, channels, strides)
        blocks = Blocks(settings, "leaky_relu")
        routed = 0
        self.bodies = nn.ModuleList()
        self.outputs = nn.ModuleList()
        self.routes = nn.ModuleList()
        self.widths = [2 * blocks.wide(16 * stride) for stride in strides]
        for stride in reversed(strides):
            half = blocks.wide(16 * stride)
            middle = alternating(blocks, half, 2 * half, blocks.deep(2) - 1)
            self.bodies.append(
                nn.Sequential(blocks.conv(channels[stride] + routed, half), middle, blocks.conv(2 * half, half))
            )
            self.outputs.append(blocks.conv(half, 2 * half, 3))
            if stride != strides[0]:
                routed = half // 2
                self.routes.append(blocks.conv(half, routed))

    def forward(self, features: Features) -> list[Tensor]:
        levels: list[Tensor] = []
        routed: list[Tensor] = []
        for index, stride in enumerate(reversed(self.strides)):
            body = self.body(index, features[stride], routed)
            levels.insert(0, self.outputs[index](body))
            if index < len(self.routes):
                routed = [doubled(self.routes[index](body))]
        return levels

    def body(self, index: int, feature: Tensor, routed: list[Tensor]) -> Tensor:
        """Run a level's five convolutions on its feature and on what the coarser level sends. The coarsest is 0."""
        body: Tensor = self.bodies[index](torch.cat([*routed, feature], 1))
        return body


class ResidualYolov3(Yolov3):
    """YOLOv3's neck, with each residual stage's feature also added after its level's five convolutions."""

    def __init__(self, settings: NetworkSettings, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(settings, channels, strides)
        blocks = Blocks(settings, "leaky_relu")
        levels = reversed(list(zip(strides, self.widths, strict=True)))
        self.shortcuts = nn.ModuleList(blocks.conv(channels[stride], width // 2) for stride, width in levels)

    def body(self, index: int, feature: Tensor, routed: list[Tensor]) -> Tensor:
        shortcut: Tensor = self.shortcuts[index](feature)
        return super().body(index, feature, routed) + shortcut


class PathAggregation(Neck):
    """PANet (Liu and others, 2018): down to the finest level, and back up again."""

    def __init__(self, settings: NetworkSettings, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(settings, channels, strides)
        blocks = Blocks(settings, "silu")
        steps = [(channels[stride], channels[2 * stride]) for stride in strides[:-1]]
        self.narrow = nn.ModuleList(blocks.conv(coarse, fine) for fine, coarse in steps)
        self.down = nn.ModuleList(CrossStage(blocks, 2 * fine, fine, 1, False) for fine, _ in steps)
        self.shrink = nn.ModuleList(blocks.conv(fine, fine, 3, 2) for fine, _ in steps)
        self.up = nn.ModuleList(CrossStage(blocks, 2 * fine, coarse, 1, False) for fine, coarse in steps)

    def forward(self, features: Features) -> list[Tensor]:
        levels = super().forward(features)
        for fine in reversed(range(len(levels) - 1)):
            levels[fine + 1] = self.narrow[fine](levels[fine + 1])
            levels[fine] = self.down[fine](torch.cat([doubled(levels[fine + 1]), levels[fine]], 1))
        for fine in range(len(levels) - 1):
            levels[fine + 1] = self.up[fine](torch.cat([self.shrink[fine](levels[fine]), levels[fine + 1]], 1))
        return levels


class Passthrough(Neck):
    """A neck that reorganises the stride-16 feature to stride 32 and joins the two.

    `fused` does no more. `reduced` narrows that feature first, `three-level` also joins the stride-8 one, and
    YOLOv2's own `passthrough` is `reduced` with two more convolutions at stride 32.
    """

    def __init__(self, settings: NetworkSettings, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(settings, channels, strides)
        blocks = Blocks(settings, "leaky_relu")
        self.fine: nn.Module = nn.Identity()
        self.coarse: nn.Module = nn.Identity()
        self.finest: nn.Module | None = None
        if settings.neck == "fused":
            self.widths = [blocks.wide(512)]
            self.join = blocks.conv(4 * channels[16] + channels[32], self.widths[0])
            return
        wide = blocks.wide(1024)
        narrow = blocks.wide(64)
        self.widths = [wide]
        self.fine = blocks.conv(channels[16], narrow)
        joined = 4 * narrow + channels[32]
        if settings.neck == "passthrough":
            self.coarse = nn.Sequential(blocks.conv(channels[32], wide, 3), blocks.conv(wide, wide, 3))
            joined = 4 * narrow + wide
        elif settings.neck == "three-level":
            self.finest = blocks.conv(channels[8], blocks.wide(16))
            joined += 16 * blocks.wide(16)
        self.join = blocks.conv(joined, wide, 3)

    def forward(self, features: Features) -> list[Tensor]:
        levels = [functional.pixel_unshuffle(self.fine(features[16]), 2), self.coarse(features[32])]
        if self.finest is not None:
            levels.append(functional.pixel_unshuffle(self.finest(features[8]), 4))
        return [self.join(torch.cat(levels, 1))]
