"""From a decoded image to the network's input, the same in training and on the line."""

import cv2
import numpy as np

from .card import Card
from .images import ImageError, Pixels

STRIDE = 32
PADDING = (114, 114, 114)


def to_8_bit(image: Pixels, card: Card) -> Pixels:
    """Map a deeper image through the model's window. An 8-bit image is returned as it is."""
    if image.dtype == np.uint8 or card.window is None:
        return image
    if not np.isfinite(image).all():
        raise ImageError("the image holds values that are not numbers")
    low, high = card.window
    levels: Pixels = (image.astype(np.float32) - low) * (255 / (high - low))
    return levels.clip(0, 255).round().astype(np.uint8)


def resized(image: Pixels, card: Card) -> Pixels:
    """Return the image in 8 bits, with its longer side at the model's input size."""
    height, width = image.shape[:2]
    scale = card.input_size / max(height, width)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    if size == (width, height):
        return to_8_bit(image, card)
    # Linear sampling skips pixels below half size, and a thin crack with them.
    method = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    return cv2.resize(to_8_bit(image, card), size, interpolation=method)


def padded(image: Pixels) -> Pixels:
    """Add grey on the right and below, up to a multiple of the coarsest stride."""
    height, width = image.shape[:2]
    if not height % STRIDE and not width % STRIDE:
        return np.ascontiguousarray(image)
    return cv2.copyMakeBorder(image, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_CONSTANT, value=PADDING)
