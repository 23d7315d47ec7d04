"""Seeded disturbances of test images: what a line's lighting, focus and sensor do on a bad day."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.data.parts import Part
from defectflow.runtime import Card
from defectflow.runtime.images import Pixels

Levels = NDArray[Any]
"""An image in floats, where 0 is black and 1 is white."""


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


def disturbed(image: Pixels, part: Part, condition: str, card: Card) -> Pixels:
    """`card` sets the scale of the blur, one input pixel, and black and white for a deep image."""
    black, white = card.window if image.itemsize > 1 and card.window else (0, 255)
    random = np.random.default_rng(list(part.digest.encode()))
    pixel = max(1.0, max(part.width, part.height) / card.input_size)
    levels = CONDITIONS[condition]((image.astype(np.float32) - black) / (white - black), random, pixel)
    values = levels * (white - black) + black
    if image.dtype.kind != "f":
        values = values.round().clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    return np.asarray(values, image.dtype)
