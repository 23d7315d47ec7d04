"""The choices that follow from the data: input size, crop size, strides, and the default length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from defectflow.data.parts import Part
from defectflow.data.sizing import input_size, scaled_sides
from defectflow.models.recipes import RECIPES, Recipe
from defectflow.params import TrainParams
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
    recipe: Recipe
    card: Card
    crop: tuple[int, int]
    """Width and height of the training images, in input pixels."""
    epochs: int | None
    """None when only the time budget sets the schedule."""


def make_plan(parts: Sequence[Part], good_classes: tuple[str, ...], params: TrainParams) -> Plan:
    """Plan from the training parts alone."""
    size = params.input_size or input_size(parts)
    card = Card(
        classes=tuple(sorted({name for part in parts for name in part.classes.tolist()})),
        input_size=size,
        good_classes=good_classes,
        bits=tuple(sorted({part.bits for part in parts})),
        window=_window([part for part in parts if part.bits > 8]),
    )
    large_box = float(np.percentile(scaled_sides(parts, size).max(1), 98))
    frame = np.percentile([np.array([p.width, p.height]) * size / max(p.width, p.height) for p in parts], 90, 0)
    side = min(max(2 * large_box, _MIN_CROP), max(1.25 * large_box, _MAX_CROP))
    width, height = (STRIDE * math.ceil(min(side, round(length)) / STRIDE) for length in frame.clip(min=2 * STRIDE))

    recipe = RECIPES[params.recipe]
    if large_box <= _LARGE_BOX:
        recipe = replace(recipe, strides=recipe.strides[:-1])

    epochs = params.epochs
    if epochs is None and params.minutes is None:
        steps = math.ceil(len(parts) / params.batch_size)
        crops_per_image = max(1.0, math.sqrt(frame.prod() / (width * height)))
        epochs = math.ceil(np.clip(_DEFAULT_EPOCHS * crops_per_image * steps, *_DEFAULT_STEPS) / steps)
    return Plan(recipe, card, (width, height), epochs)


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
