"""The input size that suits a dataset's boxes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.data.parts import Part
from defectflow.runtime.preprocess import STRIDE

_SMALL_BOX = 20
"""Pixels that the smaller boxes should keep."""
_MIN_SIZE = 160


def scaled_sides(parts: Sequence[Part], size: int) -> NDArray[np.float32]:
    """Width and height [n, 2] of every box, once each image's longer side has `size` pixels."""
    sides = [(p.boxes[:, 2:] - p.boxes[:, :2]) * (size / max(p.width, p.height)) for p in parts]
    return np.concatenate(sides)


def small_box(sides: NDArray[np.float32]) -> float:
    """The root of the area at the 10th percentile."""
    return float(np.percentile(np.sqrt(sides.prod(1)), 10))


def input_size(parts: Sequence[Part]) -> int:
    """The smallest longer side at which small boxes stay visible. Only tiny images are enlarged."""
    small = small_box(scaled_sides(parts, 1))
    size = min(_SMALL_BOX / small, float(np.median([max(p.width, p.height) for p in parts])))
    return STRIDE * math.ceil(max(size, _MIN_SIZE) / STRIDE)
