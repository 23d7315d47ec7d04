"""The choices that follow from the data: input size, crop size, batch size, strides, anchors and the default length."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from defectflow.config.effects import without_effect
from defectflow.config.recipes import BASELINES
from defectflow.config.train import NMS_SETTINGS, TrainParams
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.sizing import input_size, scaled_sides, small_box
from defectflow.models.anchors import cluster
from defectflow.models.baselines import Baseline
from defectflow.models.detector import STRIDES, Detector
from defectflow.models.heads import Anchors
from defectflow.runtime import Card
from defectflow.runtime.images import read_image
from defectflow.runtime.preprocess import STRIDE

_MIN_CROP = 96
_LARGE_BOX = 120  # pixels; without such boxes the coarsest level would learn nothing
_COARSE_BOX = 24  # pixels; if nine boxes in ten are larger, the finest level only costs time
_CROPS_PER_DECODING = 32  # decoding that many crops' worth of pixels takes about half as long as training on one
_MOST_CROPS = 16
_BATCH, _LARGE_BATCH = 16, 32
_MANY_IMAGES = 512
_SMALL_CROP = 256**2  # pixels; a large batch of larger crops would need gigabytes
_FROZEN_STRIDE = 4
_MAX_LEANING = 0.2  # the mean of log(width / height)
_DEFAULT_EPOCHS = 30
_DEFAULT_STEPS = (600, 20_000)
_WINDOW_IMAGES = 500
_DETECTIONS_PER_BOX = 4  # room for a fuller image than any in training, and for false detections


@dataclass(frozen=True)
class Plan:
    recipe: TrainParams
    """With its strides, turns and frozen stride, and its epochs unless a time budget alone sets the schedule."""
    card: Card
    crop: tuple[int, int]
    """Width and height of the training images, in input pixels."""
    frame: tuple[int, int]
    """Those of the larger whole images."""
    batch_size: int
    crops_per_image: int
    """In each epoch. Several share the cost of decoding a large image."""
    anchors: Anchors

    def network(self, weights: str) -> Detector | Baseline:
        return build_network(self.recipe, len(self.card.classes), weights, self.card.input_size, self.anchors)

    def training_card(self) -> Card:
        """The card for validation and mining. It has the recipe's own NMS, so that the user's changes no weight."""
        row = TrainParams(recipe=self.recipe.recipe)
        return replace(self.card, **row.model_dump(include=set(NMS_SETTINGS)))

    def trained_settings(self) -> dict[str, object]:
        """The settings that decide the trained weights, as the plan has resolved them."""
        unread = {"int8", "device", *NMS_SETTINGS, *without_effect(self.recipe)}
        resolved = {"input_size": self.card.input_size, "batch_size": self.batch_size}
        return self.recipe.model_dump(exclude=unread) | resolved


@dataclass(frozen=True)
class TrainingData:
    """All that a recipe learns from. The test split is no part of it."""

    training: list[Example]
    validation: list[Example]
    plan: Plan

    @classmethod
    def of(cls, dataset: Dataset, recipe: TrainParams) -> Self:
        dataset = dataset.as_one_class() if recipe.class_agnostic else dataset
        training = dataset.split("train")
        return cls(training, dataset.split("val"), make_plan(training, dataset.good_classes, recipe))


def build_network(recipe: TrainParams, classes: int, weights: str, size: int, anchors: Anchors) -> Detector | Baseline:
    if recipe.recipe in BASELINES:
        return Baseline(recipe, classes, weights, size)
    return Detector(recipe, classes, weights, anchors)


def count_parameters(recipe: TrainParams, classes: int) -> int:
    anchors = [(1.0, 1.0)] * recipe.anchors * len(recipe.strides or STRIDES)
    with torch.device("meta"):  # no memory is filled
        network = build_network(recipe, classes, "random", recipe.input_size or STRIDE, anchors)
    return sum(weight.numel() for weight in network.parameters())


def make_plan(examples: Sequence[Example], good_classes: tuple[str, ...], recipe: TrainParams) -> Plan:
    """Plan from the training parts alone."""
    size = recipe.input_size or input_size(examples)
    sides = scaled_sides(examples, size)
    large_box = float(np.percentile(sides.max(1), 98))
    frame = np.percentile([np.array([p.width, p.height]) * size / max(p.width, p.height) for p in examples], 90, 0)
    side = max(1.25 * large_box, _MIN_CROP) if recipe.crops else size
    width, height = (STRIDE * math.ceil(min(side, round(length)) / STRIDE) for length in frame.clip(min=2 * STRIDE))
    strides = recipe.strides or _strides(sides, large_box)
    plenty = len(examples) >= _MANY_IMAGES and width * height <= _SMALL_CROP
    batch_size = recipe.batch_size or (_LARGE_BATCH if plenty else _BATCH)

    crops_in_frame = max(1.0, frame.prod() / (width * height))
    crops_per_image = int(np.clip(crops_in_frame // _CROPS_PER_DECODING, 1, _MOST_CROPS))
    turns = recipe.flips and _without_direction(examples) if recipe.turns is None else recipe.turns

    # Small boxes are told apart by the first stages. For large ones, those are most of the cost.
    frozen = (_FROZEN_STRIDE if strides[-1] == STRIDE else 0) if recipe.frozen_stride is None else recipe.frozen_stride

    epochs = recipe.epochs
    if epochs is None and recipe.minutes is None:
        steps = math.ceil(len(examples) / batch_size)
        wanted = np.clip(_DEFAULT_EPOCHS * math.sqrt(crops_in_frame) * steps, *_DEFAULT_STEPS)
        epochs = math.ceil(wanted / (steps * crops_per_image))
    anchored = recipe.assigner != "aligned" and recipe.recipe not in BASELINES
    anchors = cluster(sides, recipe.anchors * len(strides))[0] if anchored else []
    card = Card(
        classes=tuple(sorted({name for example in examples for name in example.classes.tolist()})),
        input_size=size,
        good_classes=good_classes,
        class_agnostic=recipe.class_agnostic,
        nms=recipe.nms,
        nms_iou=recipe.nms_iou,
        nms_sigma=recipe.nms_sigma,
        voting=recipe.voting,
        max_per_class=_max_per_class(examples),
        overlap=max(width, height) // 2 if recipe.crops else None,
        bits=tuple(sorted({example.bits for example in examples})),
        window=_window([example for example in examples if example.bits > 8]),
    )
    resolved = recipe.model_copy(update={"strides": strides, "epochs": epochs, "turns": turns, "frozen_stride": frozen})
    return Plan(
        resolved, card, (width, height), (round(frame[0]), round(frame[1])), batch_size, crops_per_image, anchors
    )


def _max_per_class(examples: Sequence[Example]) -> int:
    """COCO's 100 detections, or more where images are crowded with one class."""
    most = max(count for example in examples for count in Counter(example.classes.tolist()).values())
    return max(Card.max_per_class, _DETECTIONS_PER_BOX * most)


def _strides(sides: NDArray[np.float32], large_box: float) -> tuple[int, ...]:
    if large_box <= _LARGE_BOX:
        return STRIDES[:-1]
    return STRIDES[1:] if small_box(sides) >= _COARSE_BOX else STRIDES


def _without_direction(examples: Sequence[Example]) -> bool:
    """Whether each class lies as often along as across. If not, a turn could make it look like another class."""
    names, sides = np.concatenate([example.classes for example in examples]), scaled_sides(examples, 1)
    leaning = np.log(sides[:, 0] / sides[:, 1])
    return all(abs(leaning[names == name].mean()) < _MAX_LEANING for name in np.unique(names))


def _window(examples: Sequence[Example]) -> tuple[float, float] | None:
    """The range of values in deep images, without lone hot or dead pixels, and with a little room."""
    if not examples:
        return None
    images = (read_image(example.path) for example in examples[:: math.ceil(len(examples) / _WINDOW_IMAGES)])
    smooth = (cv2.medianBlur(image.astype(np.float32), 3) for image in images)
    ranges = np.array([(image.min(), image.max()) for image in smooth], np.float64)
    low, high = float(np.nanmin(ranges)), float(np.nanmax(ranges))
    room = 0.05 * (high - low) or 1.0
    return low - room, high + room
