"""torchvision's SSD and Faster R-CNN on one of our backbones, behind a detector's interface."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

from defectflow.config.train_groups import NetworkSettings
from defectflow.models.backbone import Backbone
from defectflow.models.detector import STRIDES
from defectflow.models.layers import Blocks
from defectflow.models.loss import Losses
from defectflow.runtime.detections import MIN_SCORE

_EXTRA_LEVELS = 2  # SSD's, below the backbone's


class _Levels(nn.Module):
    """The named feature maps that torchvision expects of a backbone."""

    def __init__(self, name: str, settings: NetworkSettings, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.strides = settings.strides or STRIDES
        widths = [backbone.channels[stride] for stride in self.strides]
        width = Blocks(settings, "relu").wide(256)
        extras = [widths[-1], *[width] * _EXTRA_LEVELS] if name == "ssd" else []
        self.extras = nn.ModuleList(nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU()) for a, b in pairwise(extras))
        self.pyramid = nn.Identity() if extras else FeaturePyramidNetwork(widths, width)
        self.out_channels = widths + extras[1:] if extras else width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        levels = [features[stride] for stride in self.strides]
        for extra in self.extras:
            levels.append(extra(levels[-1]))
        named: dict[str, Tensor] = self.pyramid({str(index): level for index, level in enumerate(levels)})
        return named


class Baseline(nn.Module):
    """The torchvision detector called `name`, which maps images to boxes and scores as a `Detector` does."""

    def __init__(self, name: str, settings: NetworkSettings, backbone: Backbone, classes: int, size: int) -> None:
        super().__init__()
        self.classes = classes
        self.backbone = backbone
        levels = _Levels(name, settings, backbone)
        strides = levels.strides
        if name == "ssd":
            priors = DefaultBoxGenerator([[2, 3]] * (len(strides) + _EXTRA_LEVELS), min_ratio=0.1)
            self.model = SSD(levels, priors, (size, size), classes + 1, score_thresh=MIN_SCORE)
        else:
            self.model = FasterRCNN(
                levels,
                classes + 1,
                min_size=size,
                max_size=size,
                rpn_anchor_generator=AnchorGenerator([(4 * s,) for s in strides], [(0.5, 1, 2)] * len(strides)),
                box_roi_pool=MultiScaleRoIAlign([str(index) for index in range(len(strides))], 7, 2),
                # A part holds a few defects, so far fewer proposals than COCO's scenes need will do.
                rpn_pre_nms_top_n_train=600,
                rpn_post_nms_top_n_train=200,
                rpn_post_nms_top_n_test=100,
                box_batch_size_per_image=32,
                box_score_thresh=MIN_SCORE,
            )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        found = self.model(list(images.permute(0, 3, 1, 2) / 255))
        boxes = [each["boxes"] for each in found]
        scores = [one_hot(each["labels"] - 1, self.classes) * each["scores"][:, None] for each in found]
        return torch.nn.utils.rnn.pad_sequence(boxes, True), torch.nn.utils.rnn.pad_sequence(scores, True)


def baseline_losses(network: Baseline, images: Tensor, targets: Tensor) -> Losses:
    """Compute a baseline's loss terms, which torchvision does inside its network while that is in training mode."""
    per_image = (targets[(targets[:, 0] == index) & (targets[:, 1] >= 0)] for index in range(len(images)))
    labelled = [{"boxes": rows[:, 2:], "labels": rows[:, 1].long() + 1} for rows in per_image]
    return dict(network.model(list(images.permute(0, 3, 1, 2) / 255), labelled))
