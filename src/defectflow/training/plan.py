"""The choices that follow from the data: input size, crop size, strides, anchors and the default length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from defectflow.data.parts import Part
from defectflow.data.sizing import input_size, scaled_sides
from defectflow.models.anchors import cluster
from defectflow.models.baselines import Baseline
from defectflow.models.detector import STRIDES, Detector
from defectflow.models.heads import Anchors
from defectflow.params import TrainParams
from defectflow.recipes import BASELINES
from defectflow.runtime import Card
from defectflow.runtime.images import read_image
from defectflow.runtime.preprocess import STRIDE

_MIN_CROP = 128
_LARGE_BOX = 120  # pixels; without such boxes the coarsest level would learn nothing
_MAX_CROP = 640
_DEFAULT_EPOCHS = 30
_DEFAULT_STEPS = (600, 20_000)
_WINDOW_IMAGES = 500


@dataclass(frozen=True)
class Plan:
    recipe: TrainParams
    """With its strides, and its epochs unless a time budget alone sets the schedule."""
    card: Card
    crop: tuple[int, int]
    """Width and height of the training images, in input pixels."""
    anchors: Anchors

    def network(self, weights: str) -> Detector | Baseline:
        return build_network(self.recipe, len(self.card.classes), weights, self.card.input_size, self.anchors)


def build_network(recipe: TrainParams, classes: int, weights: str, size: int, anchors: Anchors) -> Detector | Baseline:
    if recipe.recipe in BASELINES:
        return Baseline(recipe, classes, weights, size)
    return Detector(recipe, classes, weights, anchors)


def count_parameters(recipe: TrainParams, classes: int) -> int:
    anchors = [(1.0, 1.0)] * recipe.anchors * len(recipe.strides or STRIDES)
    with torch.device("meta"):  # no memory is filled
        network = build_network(recipe, classes, "random", recipe.input_size or STRIDE, anchors)
    return sum(weight.numel() for weight in network.parameters())


def make_plan(parts: Sequence[Part], good_classes: tuple[str, ...], recipe: TrainParams) -> Plan:
    """Plan from the training parts alone."""
    size = recipe.input_size or input_size(parts)
    card = Card(
        classes=tuple(sorted({name for part in parts for name in part.classes.tolist()})),
        input_size=size,
        good_classes=good_classes,
        class_agnostic=recipe.class_agnostic,
        nms=recipe.nms,
        nms_iou=recipe.nms_iou,
        nms_sigma=recipe.nms_sigma,
        bits=tuple(sorted({part.bits for part in parts})),
        window=_window([part for part in parts if part.bits > 8]),
    )
    sides = scaled_sides(parts, size)
    large_box = float(np.percentile(sides.max(1), 98))
    frame = np.percentile([np.array([p.width, p.height]) * size / max(p.width, p.height) for p in parts], 90, 0)
    side = min(max(2 * large_box, _MIN_CROP), max(1.25 * large_box, _MAX_CROP)) if recipe.crops else size
    width, height = (STRIDE * math.ceil(min(side, round(length)) / STRIDE) for length in frame.clip(min=2 * STRIDE))
    strides = recipe.strides or (STRIDES if large_box > _LARGE_BOX else STRIDES[:-1])

    epochs = recipe.epochs
    if epochs is None and recipe.minutes is None:
        steps = math.ceil(len(parts) / recipe.batch_size)
        crops_per_image = max(1.0, math.sqrt(frame.prod() / (width * height)))
        epochs = math.ceil(np.clip(_DEFAULT_EPOCHS * crops_per_image * steps, *_DEFAULT_STEPS) / steps)
    anchored = recipe.assigner != "aligned" and recipe.recipe not in BASELINES
    anchors = cluster(sides, recipe.anchors * len(strides))[0] if anchored else []
    return Plan(recipe.model_copy(update={"strides": strides, "epochs": epochs}), card, (width, height), anchors)


def _window(parts: Sequence[Part]) -> tuple[float, float] | None:
    """The range of values in deep images, without lone hot or dead pixels, and with a little room."""
    if not parts:
        return None
    images = (read_image(part.path) for part in parts[:: math.ceil(len(parts) / _WINDOW_IMAGES)])
    smooth = (cv2.medianBlur(image.astype(np.float32), 3) for image in images)
    ranges = np.array([(image.min(), image.max()) for image in smooth], np.float64)
    low, high = float(np.nanmin(ranges)), float(np.nanmax(ranges))
    room = 0.05 * (high - low) or 1.0
    return low - room, high + room
