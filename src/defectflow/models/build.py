"""Assembling the network and the loss that a recipe names. Each component is given only its own settings."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial

import torch
from torch import Tensor

from defectflow.config.recipes import BASELINES, HOUGH
from defectflow.config.train import TrainParams
from defectflow.config.train_groups import LossSettings, NetworkSettings
from defectflow.models.assigner import aligned
from defectflow.models.backbone import mobilenet_v4
from defectflow.models.detector import STRIDES, Detector
from defectflow.models.head import AnchorFreeHead, Head, share_filters
from defectflow.models.loss import AnchorFreeLoss, DetectionLoss, Losses
from defectflow.models.neck import Light, Neck
from defectflow.models.papers.anchors import Anchors
from defectflow.models.papers.assigners import best_anchor, neighbours
from defectflow.models.papers.backbones import paper_backbone
from defectflow.models.papers.baselines import Baseline, baseline_losses
from defectflow.models.papers.head import AnchorHead
from defectflow.models.papers.hough import HoughParameters
from defectflow.models.papers.loss import AnchorLoss
from defectflow.models.papers.necks import Passthrough, PathAggregation, ResidualYolov3, Yolov3
from defectflow.models.pretrained import StartingWeights
from defectflow.runtime.preprocess import STRIDE

TrainableNetwork = Detector | Baseline
Objective = Callable[[Tensor, Tensor], Losses]
"""All that a training step needs to know of a kind of model: its loss terms for some images and their targets."""

_NECKS: dict[str, type[Neck]] = {
    "light": Light,
    "yolov3": Yolov3,
    "residual": ResidualYolov3,
    "pan": PathAggregation,
    "passthrough": Passthrough,
    "reduced": Passthrough,
    "three-level": Passthrough,
    "fused": Passthrough,
    "none": Neck,
}
_ANCHOR_ASSIGNERS = {"best-anchor": best_anchor, "neighbours": neighbours}


def build_network(recipe: TrainParams, classes: int, weights: str, size: int, anchors: Anchors) -> TrainableNetwork:
    """Make a recipe's network for images of `size` pixels, with its backbone started from `weights`."""
    settings = recipe.only(NetworkSettings)
    strides = settings.strides or STRIDES
    # A paper's recipe is for comparing, and its results say how it started.
    start = StartingWeights(weights, may_fall_back=recipe.recipe != "default")
    make_backbone = mobilenet_v4 if settings.backbone == "mobilenetv4" else paper_backbone
    backbone = make_backbone(settings, start, strides[-1])
    if recipe.recipe in BASELINES:
        return Baseline(recipe.recipe, settings, backbone, classes, size)
    neck = _NECKS[settings.neck](settings, backbone.channels, strides)
    return Detector(backbone, neck, _heads(settings, neck, classes, anchors))


def build_loss(recipe: TrainParams, class_weights: Sequence[float] = ()) -> DetectionLoss:
    """Make the loss for a recipe's `Detector`. Without `class_weights`, every box counts the same."""
    settings = recipe.only(LossSettings)
    if recipe.assigner == "aligned":
        return AnchorFreeLoss(settings, aligned)
    return AnchorLoss(settings, _ANCHOR_ASSIGNERS[recipe.assigner], class_weights)


def build_objective(recipe: TrainParams, network: TrainableNetwork, class_weights: Sequence[float] = ()) -> Objective:
    """Join a recipe's network with its loss."""
    if isinstance(network, Baseline):
        return partial(baseline_losses, network)
    loss = build_loss(recipe, class_weights)
    return lambda images, targets: loss(network.predict(images), targets, images.shape[1] * images.shape[2])


def count_parameters(recipe: TrainParams, classes: int) -> int:
    """Count the weights of a recipe's network, without filling any memory. `hough` has a few numbers instead."""
    if recipe.recipe == HOUGH:
        return len(fields(HoughParameters))
    anchors = [(1.0, 1.0)] * recipe.anchors * len(recipe.strides or STRIDES)
    with torch.device("meta"):
        network = build_network(recipe, classes, "random", recipe.input_size or STRIDE, anchors)
    return sum(weight.numel() for weight in network.parameters())


def _heads(settings: NetworkSettings, neck: Neck, classes: int, anchors: Anchors) -> list[Head]:
    """A head for each of the neck's levels. The anchors are shared evenly among them."""
    levels = list(zip(neck.widths, neck.strides, strict=True))
    if settings.assigner == "aligned":
        heads = [AnchorFreeHead(settings, width, classes, stride) for width, stride in levels]
        if len(set(neck.widths)) == 1:
            share_filters(heads)
        return [*heads]
    count = settings.anchors
    return [
        AnchorHead(width, classes, stride, anchors[index * count :][:count], settings.assigner == "neighbours")
        for index, (width, stride) in enumerate(levels)
    ]
