"""Seeded disturbances of test images: what a line's lighting, focus and sensor do on a bad day."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.latency import sample_rows
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.shipped import ShippedModel
from defectflow.runtime import Card, Inspection
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.rules import Rules

Levels = NDArray[Any]
"""An image in floats, where 0 is black and 1 is white."""
_MOST_SAMPLED = 100  # images, where no cap depends on the figures


def _dark(levels: Levels, _: np.random.Generator, __: float) -> Levels:
    return levels * 0.6


def _glare(levels: Levels, random: np.random.Generator, _: float) -> Levels:
    rows, columns = (np.linspace(0, 1, length, dtype=np.float32) for length in levels.shape[:2])
    y, x = (np.exp(-(((axis - random.uniform(0.2, 0.8)) / 0.3) ** 2)) for axis in (rows, columns))
    return np.asarray(levels + 0.4 * np.outer(y, x)[..., None])


def _blur(levels: Levels, _: np.random.Generator, pixel: float) -> Levels:
    return cv2.GaussianBlur(levels, (0, 0), pixel)


def _noise(levels: Levels, random: np.random.Generator, _: float) -> Levels:
    return np.asarray(levels + 0.03 * random.standard_normal((*levels.shape[:2], 1), np.float32))


CONDITIONS: dict[str, Callable[[Levels, np.random.Generator, float], Levels]] = {
    "dark": _dark,
    "glare": _glare,
    "blur": _blur,
    "noise": _noise,
}


def predict_with_robustness(
    models: Sequence[ShippedModel],
    examples: Sequence[Example],
    good_classes: Collection[str],
    thorough: bool,
    rules: Rules | None = None,
) -> list[Predictions]:
    """Run each model on the images, and on a disturbed sample of them, or on all disturbed if `thorough`.

    Every model gets the same disturbed images, which are made once, at the scale of the first.
    """
    rows = range(len(examples)) if thorough else sample_rows(examples)[:_MOST_SAMPLED]
    sample = [examples[row] for row in rows]

    def under_each_condition(example: Example) -> list[list[Inspection]]:
        image = read_image(example.path)
        changed = (disturbed(image, example, condition, models[0].card) for condition in CONDITIONS)
        return [[model.inspect(each) for model in models] for each in changed]

    results = list(inspect_each(under_each_condition, sample))  # by image, condition and model
    predicted = []
    for number, model in enumerate(models):
        predictions = model.predict_measured(examples)
        found = {"clean": [predictions.inspections[row] for row in rows]}
        found |= {name: [image[index][number] for image in results] for index, name in enumerate(CONDITIONS)}
        robustness = {
            name: Metrics(Evidence.gather(sample, good_classes, model.card, inspections, rules)).headlines()
            for name, inspections in found.items()
        }
        predicted.append(replace(predictions, robustness=robustness, sample=len(sample)))
    return predicted


def disturbed(image: Pixels, example: Example, condition: str, card: Card) -> Pixels:
    """Return the image under one condition. `card` sets the scale of the blur, and a deep image's black and white."""
    black, white = card.window if image.itemsize > 1 and card.window else (0, 255)
    random = np.random.default_rng(list(example.digest.encode()))
    pixel = max(1.0, max(example.width, example.height) / card.input_size)
    levels = CONDITIONS[condition]((image.astype(np.float32) - black) / (white - black), random, pixel)
    values = levels * (white - black) + black
    if image.dtype.kind != "f":
        values = values.round().clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    return np.asarray(values, image.dtype)
