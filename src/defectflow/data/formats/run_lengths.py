"""Masks that are written as run lengths: COCO's, and Label Studio's brush strokes."""

import re
from typing import Any, TypeGuard

import numpy as np
from pycocotools import mask as coco_mask

from defectflow.data.formats.entry import Corners, LabelError
from defectflow.data.formats.regions import MAX_MASK_PIXELS, boxes_around
from defectflow.results import JsonObject

_COMPRESSED = re.compile(r"([P-o]{0,6}[0-O])+")  # pycocotools reads past the end of any other text
_CHANNELS = 4


def coco_box(segmentation: JsonObject, where: str) -> Corners:
    """Return the box around a COCO run-length mask, without drawing it."""
    size = segmentation.get("size")
    counts = segmentation.get("counts")
    if not (_are_counts(size) and len(size) == 2 and 0 < size[0] * size[1] < 2**32):
        raise LabelError(f"{where}: the mask's size is not a height and a width")
    encoded: Any = {"size": size, "counts": counts}
    if _are_counts(counts) and sum(counts) == size[0] * size[1]:
        encoded = coco_mask.frPyObjects(encoded, size[0], size[1])
    elif not (isinstance(counts, str) and _COMPRESSED.fullmatch(counts)):
        raise LabelError(f"{where}: the mask's run lengths are damaged")
    x, y, width, height = coco_mask.toBbox(encoded).tolist()
    return x, y, x + width, y + height


def brush_boxes(encoded: Any, width: int, height: int, where: str) -> list[Corners]:
    """Return the box of each region that a Label Studio brush painted."""
    if width * height > MAX_MASK_PIXELS:
        raise LabelError(f"{where}: the brush's image is over the limit of {MAX_MASK_PIXELS:,} pixels")
    try:
        values, ends = _brush_runs(bytes(encoded) if isinstance(encoded, list) else b"", width * height * _CHANNELS)
    except (TypeError, ValueError) as error:
        raise LabelError(f"{where}: the brush's run lengths are damaged") from error
    # A run covers a pixel if it covers the last of its four channels, the opacity.
    pixels = np.diff(np.array(ends) // _CHANNELS, prepend=0)
    opacity = np.array(values) * (pixels > 0)
    boxes = boxes_around(np.repeat(opacity > opacity.max() / 2, pixels).reshape(height, width))
    if not boxes:
        raise LabelError(f"{where}: the brush painted nothing")
    return boxes


def _are_counts(values: Any) -> TypeGuard[list[int]]:
    return isinstance(values, list) and all(isinstance(value, int) and value >= 0 for value in values)


def _brush_runs(data: bytes, total: int) -> tuple[list[int], list[int]]:
    """Each run's value and end. The SDK's decoder would draw all four channels of the whole image, for each stroke."""
    bits = f"{int.from_bytes(data):0{8 * len(data)}b}"
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("The data ends early")
        return int(bits[position - count : position], 2)

    if take(32) != total:
        raise ValueError("The data is of another image's size")
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    values = []
    ends = []
    end = 0
    while end < total:
        is_repeated = take(1)
        length = min(take(length_bits[take(2)]) + 1, total - end)
        for _ in range(1 if is_repeated else length):
            end += length if is_repeated else 1
            values.append(take(value_bits))
            ends.append(end)
    return values, ends
