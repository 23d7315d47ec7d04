"""A bound on the memory of decoded images, which a small file can make very large."""

import threading
from functools import partial

from defectflow.runtime import Detections, ImageError, Inspection, Inspector
from defectflow.runtime.formats import encoded_size

LARGE_PIXELS = 2**25
"""Larger images are judged one at a time."""
HUGE_PIXELS = 2**27
MAX_SHRINKING = 8
"""A huge image is refused if its longer side is over this many times the model's input size."""

_ONE_LARGE_IMAGE = threading.Lock()


def inspect_within_memory(inspector: Inspector, image: bytes, min_score: float | None, for_record: bool) -> Inspection:
    """Judge an encoded image. A model without a frame check would otherwise decode one of any size."""
    inspect = partial(inspector.inspect, image, min_score=min_score, for_record=for_record)
    try:
        size = encoded_size(image)
    except ImageError:
        return inspect()  # which names the cause, as it does for a file
    if size.pixels <= LARGE_PIXELS:
        return inspect()
    side = inspector.card.input_size
    if size.pixels > HUGE_PIXELS and max(size.width, size.height) > MAX_SHRINKING * side:
        cause = f"the frame is {size.width} × {size.height} pixels, too large for a model whose input size is {side}"
        return Inspection("ERROR", Detections.none(), cause)
    with _ONE_LARGE_IMAGE:
        return inspect()
