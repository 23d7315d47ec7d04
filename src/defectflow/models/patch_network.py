"""The network of the good-parts and OK/NG models, which scores each patch of an image."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

BACKBONE = "resnet18"
STRIDE = 16
"""The side of a patch, in input pixels."""
BANK_SIZE = 4096
STAGE_CHANNELS = (64, 128, 256)
CHANNELS = sum(STAGE_CHANNELS)
WORST_PATCHES = 4
"""An image is as defective as the mean of this many of its worst patches."""
_FLAW_SHARE = 0.4  # the weight of the head that knows made-up defects, against the distance's
_HIDDEN = 64
_SHARPNESS = 8.0  # logits for each e-fold of the distance: a tenth over the usual limit scores 0.68
_ALONE = 2.0  # logits that the distance gives up where it overrules the head
_GAIN = 2.0  # ImageNet's mean level over its deviation
_WEIGHT_LEVELS = 64  # on each side of 0
_FRAME_CHANNELS = sum(STAGE_CHANNELS[:2])


class PatchFeatures(nn.Module):
    """Maps 8-bit RGB images [B, H, W, 3] to the features [B, CHANNELS, H / 16, W / 16] of a ResNet's first stages."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.stem = nn.Sequential(classifier.conv1, classifier.bn1, classifier.act1, classifier.maxpool)
        self.stages = nn.ModuleList([classifier.layer1, classifier.layer2, classifier.layer3])
        # Rounded now as int8 will round them, or the bank would hold patches that the shipped network never gives.
        for weight in (each.weight.data for each in self.modules() if isinstance(each, nn.Conv2d)):
            step = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / _WEIGHT_LEVELS
            weight.copy_((weight / step).round() * step)

    def forward(self, images: Tensor) -> Tensor:
        levels = images.float()
        exposure = levels.mean((1, 2, 3), keepdim=True) + 1  # divided out, since a dimmer lamp is no anomaly
        fine = self.stages[0](self.stem((levels * (_GAIN / exposure) - _GAIN).permute(0, 3, 1, 2)))
        middle = self.stages[1](fine)
        coarse = self.stages[2](middle)
        return torch.cat([functional.max_pool2d(fine, 4), functional.avg_pool2d(middle, 2), coarse], 1)


class Bank(nn.Module):
    """Patches of good parts, as in PatchCore (Roth et al., 2022). Maps patches [B, N, CHANNELS] to logits [B, N].

    A patch's distance from the nearest one is measured in that one's spacing, since good edges vary more than good
    faces. The logit is 0 at the distance `limit`.
    """

    columns: Tensor
    """[CHANNELS, BANK_SIZE]: each patch times -2, as the distance's product needs it."""
    squares: Tensor
    spacing: Tensor
    limit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(CHANNELS, BANK_SIZE))
        self.register_buffer("squares", torch.zeros(BANK_SIZE))
        self.register_buffer("spacing", torch.ones(BANK_SIZE))
        self.register_buffer("limit", torch.ones(()))

    def fill(self, patches: Tensor, spacing: Tensor) -> None:
        """Store up to `BANK_SIZE` patches. Fewer are repeated, so that every model has the same size and speed."""
        rows = torch.arange(BANK_SIZE) % len(patches)
        self.columns.copy_(-2 * patches[rows].T)
        self.squares.copy_(patches[rows].square().sum(1))
        self.spacing.copy_(spacing[rows])

    def set_limit(self, logit: float) -> None:
        """Move the limit to the distance that has this logit now."""
        self.limit *= torch.tensor(logit / _SHARPNESS).exp()

    def forward(self, patches: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Score patches against the bank, or against all of it but the rows that `hidden` [BANK_SIZE] marks."""
        own = self.squares if hidden is None else self.squares.masked_fill(hidden, torch.inf)
        offsets = patches @ self.columns + own  # the squared distances, less the patch's own square
        nearest = offsets.argmin(2)
        squares = offsets.gather(2, nearest[..., None])[..., 0] + (patches * patches).sum(2)
        distances = squares.clamp(min=0).sqrt() / (self.spacing[nearest] * self.limit)
        return _SHARPNESS * (distances + 0.01).log()


class Head(nn.Module):
    """A small classifier of patches. Maps patches [..., CHANNELS] to logits [...]."""

    gain: Tensor
    """Gives each channel a deviation of about 1."""
    limit: Tensor
    """What is taken off each logit."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(CHANNELS))
        self.register_buffer("limit", torch.zeros(()))
        self.layers = nn.Sequential(nn.Linear(CHANNELS, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1))

    def forward(self, patches: Tensor) -> Tensor:
        logits: Tensor = self.layers(patches * self.gain)[..., 0]
        return logits - self.limit


class PatchNetwork(nn.Module):
    """Maps 8-bit RGB images [B, H, W, 3] to a heat map [B, H / 16, W / 16] from 0 to 1, and features [B, F]."""

    mean: Tensor
    scale: Tensor
    """Gives the three stages equal weight."""
    ng_share: Tensor
    """The weight of the head that has learned from NG parts, from 0 to 1."""

    def __init__(self, classifier: Any, with_ng_head: bool) -> None:
        super().__init__()
        self.features = PatchFeatures(classifier)
        self.register_buffer("mean", torch.zeros(CHANNELS))
        self.register_buffer("scale", torch.ones(CHANNELS))
        self.register_buffer("ng_share", torch.zeros(()))
        self.bank = Bank()
        self.flaw_head = Head()
        self.ng_head = Head() if with_ng_head else None

    def patches(self, features: Tensor) -> Tensor:
        """Turn the backbone's features into the patches [B, N, CHANNELS] that the bank and the heads read."""
        return (features.flatten(2).transpose(1, 2) - self.mean) * self.scale

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(images)
        patches = self.patches(features)
        logits = unusual(self.bank(patches), self.flaw_head(patches))
        if self.ng_head is not None:
            logits = blended(logits, supported(self.ng_head(patches)), self.ng_share)
        return logits.sigmoid().view(-1, *features.shape[2:]), features[:, :_FRAME_CHANNELS].mean((2, 3))


def unusual(distance: Tensor, flaw: Tensor) -> Tensor:
    """Return the good-parts model's logits [B, N], from those of the bank and of the head for made-up defects."""
    return supported(blended(distance, flaw, _FLAW_SHARE))


def supported(logits: Tensor) -> Tensor:
    """Lower each logit [B, N] to the mean of the image's few highest, none of them counted as higher than itself.

    So one odd patch says less than several, the patches keep their order, and the highest is the image's score.
    """
    return torch.minimum(logits[..., None], logits.topk(WORST_PATCHES, 1).values[:, None]).mean(2)


def blended(bank: Tensor, head: Tensor, share: Tensor | float) -> Tensor:
    """Mix the two logits. What is far from every good part stays high, even if the head has seen nothing like it."""
    return torch.maximum(bank + share * (head - bank), bank - _ALONE)
