"""What the frame check measures in a picture's pixels: exposure, sharpness, blank regions, seams and colour."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .images import Pixels

Grey = NDArray[Any]

_BORDER = 8  # pixels that are not measured, where a shifted or rectified picture has its fill
_MIN_SIDE = 16  # pixels
_CELLS = 12  # along each side
_FLAT = 0.05  # levels; the mean step between pixels in a place that shows nothing, not even the sensor's noise
_WHITE = 250
_ROUNDING = 1 / 6  # the variance that rounding to whole levels gives a step between two pixels
_BLOCK = 8  # pixels


class Measures(NamedTuple):
    """Numbers that describe one picture. Levels and ratios are logarithms, and shares are roots."""

    brightness: float
    highlights: float
    shadows: float
    contrast: float
    clipped: float
    sharpness_x: float
    sharpness_y: float
    detail: float
    structure: float
    blank: float
    blank_rows: float
    blank_columns: float
    row_seam: float
    column_seam: float
    red: float
    blue: float


def measure(image: Pixels) -> Measures:
    """Measure an 8-bit RGB picture at the network's input size."""
    inner = _without_border(image)
    grey = cv2.cvtColor(inner, cv2.COLOR_RGB2GRAY)
    red, green, blue, _ = cv2.mean(inner[::_BLOCK])
    shares = cv2.calcHist([grey[::4]], [0], None, [256], [0, 256]).ravel().cumsum() / grey[::4].size
    shadows, highlights = np.searchsorted(shares, (0.01, 0.99)).tolist()
    mean, deviation = (value.item() for value in cv2.meanStdDev(grey))
    across = cv2.absdiff(grey[1:, 1:], grey[1:, :-1])
    down = cv2.absdiff(grey[1:, 1:], grey[:-1, 1:])
    row_steps = _row_means(down)
    column_steps = _column_means(across)
    bends = _bends(grey)
    return Measures(
        brightness=math.log1p(mean),
        highlights=math.log1p(highlights),
        shadows=math.log(shadows + 16),
        contrast=math.log1p(highlights - shadows),
        clipped=math.sqrt(1 - shares[_WHITE - 1]),
        sharpness_x=_sharpness(grey[:, 1:], grey[:, :-1], grey[:, 4:], grey[:, :-4]),
        sharpness_y=_sharpness(grey[1:], grey[:-1], grey[4:], grey[:-4]),
        detail=math.log((bends + 0.1) / (deviation + 1)),
        structure=_structure(grey, deviation),
        blank=math.sqrt((_cell_means(cv2.max(across, down)) < _FLAT).mean()),
        blank_rows=math.sqrt((np.minimum(_row_means(across), row_steps) < _FLAT).mean()),
        blank_columns=math.sqrt((np.minimum(_column_means(down), column_steps) < _FLAT).mean()),
        row_seam=_seam(row_steps),
        column_seam=_seam(column_steps),
        red=math.log((red + 8) / (green + 8)),
        blue=math.log((blue + 8) / (green + 8)),
    )


def _without_border(image: Pixels) -> Pixels:
    if min(image.shape[:2]) < _MIN_SIDE:
        image = cv2.resize(image, np.maximum(image.shape[1::-1], _MIN_SIDE).tolist())
    rows, columns = (min(_BORDER, length // 8) for length in image.shape[:2])
    return image[rows:-rows, columns:-columns]


def _bends(grey: Grey) -> float:
    bend = cv2.absdiff(cv2.addWeighted(grey[2:, 2:], 0.5, grey[:-2, :-2], 0.5, 0), grey[1:-1, 1:-1])
    return math.sqrt(max(cv2.norm(bend, cv2.NORM_L2SQR) / bend.size - 0.25, 0))


def _sharpness(a: Grey, b: Grey, c: Grey, d: Grey) -> float:
    near = max(cv2.norm(a, b, cv2.NORM_L2SQR) / a.size - _ROUNDING, 0)
    far = cv2.norm(c, d, cv2.NORM_L2SQR) / c.size
    return math.log((near + 0.01) / (far + 0.16)) / 2


def _structure(grey: Grey, deviation: float) -> float:
    """Return the share of the contrast that is left in averaged blocks. For pure noise it is one over their side."""
    rows, columns = (length // _BLOCK for length in grey.shape)
    blocks = cv2.resize(grey[: rows * _BLOCK, : columns * _BLOCK], (columns, rows), interpolation=cv2.INTER_AREA)
    return float(blocks.std() / deviation) if deviation else 0.0


def _row_means(steps: Grey) -> Any:
    return cv2.reduce(steps, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() / steps.shape[1]


def _column_means(steps: Grey) -> Any:
    return cv2.reduce(steps, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() / steps.shape[0]


def _cell_means(steps: Grey) -> Any:
    ys, xs = (np.linspace(0, length, min(_CELLS, length) + 1).astype(int) for length in steps.shape)
    corners = cv2.integral(steps, sdepth=cv2.CV_64F)[np.ix_(ys, xs)]
    return np.diff(np.diff(corners, axis=0), axis=1) / np.outer(np.diff(ys), np.diff(xs))


def _seam(steps: Any) -> float:
    """Return how far the sharpest line across the whole picture stands out from the lines near it."""
    return math.log(((steps[2:-2] + 1) / (np.maximum(steps[:-4], steps[4:]) + 1)).max())
