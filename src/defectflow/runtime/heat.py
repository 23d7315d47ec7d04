"""From a patch network's heat map to boxes of the class `anomaly`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .card import ANOMALY
from .detections import Detections
from .images import ImageError, Pixels
from .measures import Floats
from .rules import Rules

_FINER = 3  # a box's edges are found on a map this much finer; an odd number keeps each patch's own value
_EDGE = 0.6  # of the way from the image's usual logit to a peak's, where its box ends
_TINY = 1e-7


class Heat(NamedTuple):
    """What a patch network gave for one image."""

    map: Floats
    """[h, w] from 0 to 1, over the whole image. Its highest value is the image's score."""
    features: Floats


@dataclass(frozen=True)
class HeatNetwork:
    """A network that scores each patch of an image."""

    run: Callable[[NDArray[np.uint8]], Sequence[Floats]]
    """Maps RGB images [B, H, W, 3] to heat maps [B, h, w] and features [B, F]."""
    shape: tuple[int, int]
    """The width and height that it takes."""

    def __call__(self, image: Pixels) -> Heat:
        outputs = self.run(stretched(image, self.shape)[None])
        if not all(np.isfinite(each).all() for each in outputs):
            raise ImageError("the network's output is not a number")
        heat, features = outputs
        return Heat(heat[0], features[0])


def stretched(image: Pixels, shape: tuple[int, int]) -> Pixels:
    """Give an image this width and height. Padding would be a border that no part has."""
    if image.shape[1::-1] == shape:
        return np.ascontiguousarray(image)
    return cv2.resize(image, shape, interpolation=cv2.INTER_LINEAR)


def anomalies(heat: Floats, width: int, height: int, floor: float, most: int, rules: Rules | None = None) -> Detections:
    """Draw a box around each of the `most` highest peaks from the score `floor` up, in an image of this size.

    A peak within a higher one's spot gets none. No box depends on `floor`. The highest patch in the region of
    `rules` is a peak too, or the slope of a higher one outside would be excused with it.
    """
    is_peak = heat == cv2.dilate(heat, np.ones((3, 3), np.uint8))
    if rules and rules.region and rules.frame_sizes:
        corners = np.divide(rules.region, rules.frame_sizes[1]) * heat.shape[::-1]
        inside = cv2.fillPoly(np.zeros(heat.shape, np.uint8), [corners.astype(np.int32)], (1,))
        is_peak.flat[(heat * inside).argmax()] = True
    peaks = np.argwhere(is_peak & (heat.astype(np.float64) >= floor))
    if not len(peaks):
        return Detections.none()
    bounded = heat.clip(_TINY, 1 - _TINY)
    logits = np.log(bounded / (1 - bounded))
    usual = float(np.median(logits))
    fine = cv2.resize(logits, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_LINEAR)
    free = np.ones(fine.shape, bool)
    boxes = []
    scores = []
    for row, column in sorted(peaks.tolist(), key=lambda peak: -heat[peak[0], peak[1]]):
        y = _FINER * row + _FINER // 2
        x = _FINER * column + _FINER // 2
        if not free[y, x]:
            continue
        edge = min(usual + _EDGE * (fine[y, x] - usual), fine[y, x])
        hot = ((fine >= edge) & free).astype(np.uint8)
        hot[y, x] = 1
        *_, (left, top, across, down) = cv2.floodFill(hot, None, (x, y), 2, flags=8)
        free &= hot != 2
        boxes.append((left, top, left + across, top + down))
        scores.append(heat[row, column])
        if len(boxes) == most:
            break
    scale = np.divide((width, height) * 2, fine.shape[::-1] * 2)
    return Detections((boxes * scale).astype(np.float32), np.array(scores, np.float32), np.full(len(boxes), ANOMALY))
