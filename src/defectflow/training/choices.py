"""The rules by which the plan fits training to the data. `sides` [n, 2] are the boxes' sizes in input pixels."""

import math
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.data.sizing import scaled_sides, sides_by_class, small_box
from defectflow.models.detector import STRIDES
from defectflow.runtime import Card
from defectflow.runtime.images import read_image
from defectflow.runtime.preprocess import STRIDE
from defectflow.training.crops import MAX_SIDE, MIN_SIDE, sizes_around
from defectflow.training.packing import Size
from defectflow.training.sampler import box_shares

_LARGE_BOX = 120  # pixels; without such boxes the coarsest level would learn nothing
_COARSE_BOX = 24  # pixels; if nine boxes in ten are larger, the finest level only costs time
_CROPS_PER_DECODING = 32  # decoding that many crops' worth of pixels takes about half as long as training on one
_MOST_CROPS = 16
_BATCH = (16, 32)
_STEP_PIXELS = 400_000
_LEAST_STEPS_IN_EPOCH = 16
_FROZEN_STRIDE = 4
_ELONGATED = 1.5
_MAX_LEANING = 0.25  # of a class, by which its wide boxes may outnumber its tall ones, or the reverse
_DEFAULT_EPOCHS = 30
_DEFAULT_STEPS = (600, 20_000)
_WINDOW_IMAGES = 500
_DETECTIONS_PER_BOX = 4  # room for a fuller image than any in training, and for false detections


def frame(examples: Sequence[Example], input_size: int) -> NDArray[np.float64]:
    """Return the width and height, in input pixels, that nine whole images in ten do not exceed."""
    sizes = [np.array([each.width, each.height]) * input_size / max(each.width, each.height) for each in examples]
    return np.asarray(np.percentile(sizes, 90, 0))


def large_box(examples: Sequence[Example], input_size: int) -> float:
    """Return the longer side of a large box, in input pixels. A rare class counts as much as a common one."""
    of_all = np.percentile(scaled_sides(examples, input_size).max(1), 98)
    return float(max(of_all, *(np.percentile(own.max(1), 75) for own in sides_by_class(examples, input_size))))


def crop_side(large: float) -> float:
    """Choose a side for crops that leaves room around a large box."""
    return float(np.clip(1.25 * large, MIN_SIDE, MAX_SIDE))


def crop(frame: NDArray[np.float64], sides: NDArray[np.float32], side: float) -> Size:
    """Choose the crops' width and height: `side`, or the frame's if that is less, rounded up to whole cells."""
    room = np.maximum(frame, sides.max(0)).clip(min=2 * STRIDE)  # a few images may stand where most of them lie
    width, height = (STRIDE * math.ceil(min(side, round(length)) / STRIDE) for length in room)
    return width, height


def strides(sides: NDArray[np.float32], large: float) -> tuple[int, ...]:
    """Choose the heads' strides, without a level that has no boxes of its size."""
    if large <= _LARGE_BOX:
        return STRIDES[:-1]
    return STRIDES[1:] if small_box(sides) >= _COARSE_BOX else STRIDES


def frozen_stride(coarsest: int) -> int:
    """Choose the stride down to which a pretrained backbone is never trained."""
    # Small boxes are told apart by the first stages. For large ones, those are most of the cost.
    return _FROZEN_STRIDE if coarsest == STRIDE else 0


def mean_crop(examples: Sequence[Example], sides: NDArray[np.float32], canvas: Size) -> float:
    """Return the pixels in an average aimed crop."""
    return float(sizes_around(sides, canvas).prod(1) @ np.concatenate(box_shares(examples)))


def batch_size(images: int, crop_pixels: float) -> int:
    """Choose more crops for a step only where they are small and images many. Many short steps learn sooner."""
    return int(np.clip(min(_STEP_PIXELS / crop_pixels, images / _LEAST_STEPS_IN_EPOCH), *_BATCH))


def crops_per_image(crops_in_frame: float) -> int:
    """Choose how many crops share the cost of decoding an image."""
    return int(np.clip(crops_in_frame // _CROPS_PER_DECODING, 1, _MOST_CROPS))


def epochs(images: int, batch_size: int, crops_in_frame: float) -> int:
    """Choose the default budget, which is longer where a crop shows little of an image."""
    steps = math.ceil(images / batch_size)
    wanted = np.clip(_DEFAULT_EPOCHS * math.sqrt(crops_in_frame) * steps, *_DEFAULT_STEPS)
    return math.ceil(float(wanted) / (steps * crops_per_image(crops_in_frame)))


def without_direction(examples: Sequence[Example]) -> bool:
    """Tell whether each class lies as often along as across. If not, a turn could make it look like another class."""
    names = np.concatenate([example.classes for example in examples])
    sides = scaled_sides(examples, 1)
    leaning = (sides[:, 0] > _ELONGATED * sides[:, 1]).astype(int) - (sides[:, 1] > _ELONGATED * sides[:, 0])
    return all(abs(leaning[names == name].mean()) < _MAX_LEANING for name in np.unique(names))


def max_per_class(examples: Sequence[Example]) -> int:
    """Choose how many detections of a class are kept: COCO's 100, or more where images are crowded with one class."""
    most = max(count for example in examples for count in Counter(example.classes.tolist()).values())
    return max(Card.max_per_class, _DETECTIONS_PER_BOX * most)


def window(examples: Sequence[Example]) -> tuple[float, float] | None:
    """Find the range of values in deep images, without lone hot or dead pixels, and with a little room."""
    if not examples:
        return None
    images = (read_image(example.path) for example in examples[:: math.ceil(len(examples) / _WINDOW_IMAGES)])
    smooth = (cv2.medianBlur(image.astype(np.float32), 3) for image in images)
    ranges = np.array([(image.min(), image.max()) for image in smooth], np.float64)
    low = float(np.nanmin(ranges))
    high = float(np.nanmax(ranges))
    room = 0.05 * (high - low) or 1.0
    return low - room, high + room
