"""The input size that suits a dataset's boxes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.config.train_groups import InputSettings
from defectflow.data.examples import Example
from defectflow.runtime.preprocess import STRIDE

_SMALL_BOX = 20  # pixels that the smaller boxes should keep
_SMALL_CLASS = 14  # and a typical box of each class, however rare that is
_FEW_BOXES = 3  # fewer small ones of a class may be slips of the mouse
_MOST_SHRINKING = 2.5  # a large box may hold a hairline crack
_SHRINKING_ENDS = 512  # pixels, down to which any image may shrink
_MIN_SIZE = 160


def scaled_sides(examples: Sequence[Example], size: int) -> NDArray[np.float32]:
    """Return the width and height [n, 2] of every box, once each image's longer side has `size` pixels."""
    sides = [(e.boxes[:, 2:] - e.boxes[:, :2]) * (size / max(e.width, e.height)) for e in examples]
    return np.concatenate(sides)


def sides_by_class(examples: Sequence[Example], size: int) -> list[NDArray[np.float32]]:
    """Return `scaled_sides` for each class."""
    sides = scaled_sides(examples, size)
    names = np.concatenate([example.classes for example in examples])
    return [sides[names == name] for name in np.unique(names)]


def small_box(sides: NDArray[np.float32], percentile: float = 10) -> float:
    """Return the size of a small box: the root of the area at a low percentile."""
    return float(np.percentile(np.sqrt(sides.prod(1)), percentile))


def input_size(examples: Sequence[Example], settings: InputSettings) -> int:
    """Return the longer side that the network is shown: the one that is set or else chosen, times `input_scale`."""
    size = settings.input_size or _fitting_size(examples)
    return size if settings.input_scale == 1 else STRIDE * math.ceil(size * settings.input_scale / STRIDE)


def _fitting_size(examples: Sequence[Example]) -> int:
    """The smallest longer side at which small boxes and fine lines stay visible."""
    usual, large = np.percentile([max(example.width, example.height) for example in examples], [50, 90]).tolist()
    of_classes = [own for own in sides_by_class(examples, 1) if len(own) >= _FEW_BOXES]
    needed = max(
        _SMALL_BOX / small_box(scaled_sides(examples, 1)),
        min(usual / _MOST_SHRINKING, _SHRINKING_ENDS),
        *(_SMALL_CLASS / small_box(each, percentile=50) for each in of_classes),
    )
    most = max(usual, large / _MOST_SHRINKING)  # a second camera's large frames must not lose their small defects
    return STRIDE * math.ceil(max(min(needed, most), _MIN_SIZE) / STRIDE)
