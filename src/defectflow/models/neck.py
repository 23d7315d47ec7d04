"""The default neck. A neck maps the backbone's features to one level for each head, finest first."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from defectflow.config.train_groups import NetworkSettings
from defectflow.models.backbone import Features
from defectflow.models.layers import Blocks, normalised


def doubled(level: Tensor) -> Tensor:
    """Upsample a level to the next finer stride."""
    return functional.interpolate(level, scale_factor=2.0)


class Neck(nn.Module):
    """A neck that passes the features on, and the base of the others. `widths` are its levels' channels."""

    def __init__(self, settings: NetworkSettings, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = strides
        self.widths = [channels[stride] for stride in strides]

    def forward(self, features: Features) -> list[Tensor]:
        return [features[stride] for stride in self.strides]


class Light(Neck):
    """A neck that adds each coarser level to the next finer one, in 64 channels."""

    def __init__(self, settings: NetworkSettings, channels: dict[int, int], strides: Sequence[int]) -> None:
        super().__init__(settings, channels, strides)
        blocks = Blocks(settings, "relu")
        width = blocks.wide(64)
        self.lateral = nn.ModuleList(normalised(count, width) for count in self.widths)
        self.blend = nn.ModuleList(blocks.separable(width) for _ in strides)
        self.widths = [width] * len(strides)

    def forward(self, features: Features) -> list[Tensor]:
        levels: list[Tensor] = []
        for stride, lateral, blend in reversed(list(zip(self.strides, self.lateral, self.blend, strict=True))):
            level = lateral(features[stride])
            levels.insert(0, blend(level + doubled(levels[0]) if levels else level))
        return levels
