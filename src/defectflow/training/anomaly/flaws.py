"""Painting made-up defects on good images: spots, stains, cracks and pieces of other surface."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.models.patch_network import STRIDE
from defectflow.runtime.images import Pixels
from defectflow.runtime.measures import Floats

PATCHES_PER_FLAW = 40
_LINES = 0.35  # of the flaws; the others are blobs
_RADII = (2.5, 40.0)  # of a blob, in the network's pixels
_SEGMENTS = (1.5, 12.0)  # the length of each of a line's pieces
_CORNERS = 9
_DARKER = 0.35  # of the flaws
_BRIGHTER = 0.2  # the rest show another place of the image
_VISIBLE = 0.5  # a patch's summed squared change, in mean levels, under which it teaches nothing
_LEAST_EXPOSURE = 16.0  # in levels, so that a flaw on a black image survives rounding
_MOST_PATCHES = 4  # of one flaw, or large ones would outweigh the small
_MARGIN = 4  # pixels around an outline, for its width and its soft edge
_FRACTION_BITS = 4


class Flawed(NamedTuple):
    """A good image with made-up defects."""

    image: Pixels
    marked: NDArray[np.bool_]
    """[h, w]: the patches that show a defect most clearly."""


def flawed(image: Pixels, random: np.random.Generator) -> Flawed:
    """Paint flaws on a copy of an 8-bit image whose sides are whole patches."""
    levels = image.astype(np.float32)
    exposure = max(float(levels.mean()), _LEAST_EXPOSURE)
    marked = np.zeros((image.shape[0] // STRIDE, image.shape[1] // STRIDE), bool)
    for _ in range(math.ceil(marked.size / PATCHES_PER_FLAW)):
        is_line = random.random() < _LINES
        outline = (_line(random) if is_line else _blob(random)) + random.uniform(0, image.shape[1::-1])
        first = np.clip((outline.min(0) - _MARGIN) // STRIDE, 0, np.subtract(marked.shape[::-1], 1)).astype(int)
        last = np.clip((outline.max(0) + _MARGIN) // STRIDE + 1, first + 1, marked.shape[::-1]).astype(int)
        window = levels[STRIDE * first[1] : STRIDE * last[1], STRIDE * first[0] : STRIDE * last[0]]
        cover = _cover(outline - STRIDE * first, is_line, window.shape[:2], random)
        change = cover[..., None] * (_filling(window, levels, exposure, random).clip(0, 255) - window)
        window += change
        marked[first[1] : last[1], first[0] : last[0]] |= _clearest(change / exposure)
    return Flawed(levels.round().astype(np.uint8), marked)


def _line(random: np.random.Generator) -> NDArray[np.float64]:
    """The points [n, 2] of a line that wanders from the origin."""
    angles = random.uniform(0, math.tau) + random.normal(0, 0.35, _CORNERS).cumsum()
    length = np.exp(random.uniform(*np.log(_SEGMENTS)))
    return np.asarray((length * np.column_stack([np.cos(angles), np.sin(angles)])).cumsum(0))


def _blob(random: np.random.Generator) -> NDArray[np.float64]:
    """The corners [n, 2] of a ragged ellipse around the origin. Most are small."""
    radius = _RADII[0] * (_RADII[1] / _RADII[0]) ** (random.random() ** 1.5)
    stretch = random.uniform(1, 1.8)
    angles = np.linspace(0, math.tau, _CORNERS, endpoint=False)
    corners = (stretch * np.cos(angles) + 1j * np.sin(angles) / stretch) * random.uniform(0.65, 1.2, _CORNERS)
    corners *= radius * np.exp(1j * random.uniform(0, math.pi))
    return np.column_stack([corners.real, corners.imag])


def _cover(outline: NDArray[np.float64], is_line: bool, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
    """How much of each pixel the flaw covers, from 0 to 1."""
    mask = np.zeros(shape, np.uint8)
    points = [(outline * 2**_FRACTION_BITS).astype(np.int32)]
    if is_line:
        cv2.polylines(mask, points, False, (255,), int(random.integers(1, 4)), cv2.LINE_AA, _FRACTION_BITS)
    else:
        cv2.fillPoly(mask, points, (255,), cv2.LINE_AA, _FRACTION_BITS)
    return np.asarray(cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), random.uniform(0.4, 1)), np.float32)


def _filling(window: Floats, levels: Floats, exposure: float, random: np.random.Generator) -> Floats:
    """What a flaw shows in place of `window`, which is a part of the image `levels`."""
    kind = random.random()
    if kind < _DARKER:
        return window * random.uniform(0.25, 0.7)
    if kind < _DARKER + _BRIGHTER:
        return window + exposure * random.uniform(0.3, 1)
    height, width = window.shape[:2]
    top, left = random.integers(0, np.subtract(levels.shape[:2], (height, width)), endpoint=True)
    mirrored = tuple(axis for axis in (0, 1) if random.random() < 0.5)
    return np.flip(levels[top : top + height, left : left + width], mirrored) * random.uniform(0.7, 1.3)


def _clearest(change: Floats) -> NDArray[np.bool_]:
    """Mark the few patches [h, w] that a flaw has changed the most, if it can be seen at all."""
    squares = np.square(change).mean(2)
    sums = squares.reshape(len(squares) // STRIDE, STRIDE, -1, STRIDE).sum((1, 3))
    highest = np.sort(sums, axis=None)[-_MOST_PATCHES:]
    return np.asarray(sums >= max(_VISIBLE, highest[0], highest[-1] / 2))
