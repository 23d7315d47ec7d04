"""The input size that suits a dataset's boxes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.runtime.preprocess import STRIDE

_SMALL_BOX = 20
"""Pixels that the smaller boxes should keep."""
_MIN_SIZE = 160


def scaled_sides(examples: Sequence[Example], size: int) -> NDArray[np.float32]:
    """Return the width and height [n, 2] of every box, once each image's longer side has `size` pixels."""
    sides = [(e.boxes[:, 2:] - e.boxes[:, :2]) * (size / max(e.width, e.height)) for e in examples]
    return np.concatenate(sides)


def small_box(sides: NDArray[np.float32]) -> float:
    """Return the size of a small box: the root of the area at the 10th percentile."""
    return float(np.percentile(np.sqrt(sides.prod(1)), 10))


def input_size(examples: Sequence[Example]) -> int:
    """Choose the smallest longer side at which small boxes stay visible. Only tiny images are enlarged."""
    small = small_box(scaled_sides(examples, 1))
    size = min(_SMALL_BOX / small, float(np.median([max(e.width, e.height) for e in examples])))
    return STRIDE * math.ceil(max(size, _MIN_SIZE) / STRIDE)
