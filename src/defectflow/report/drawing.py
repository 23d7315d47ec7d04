"""Boxes, the region and heat drawn on an image, for the pages and for `predict --draw`."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.runtime import Card, Detections
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.images import Pixels
from defectflow.runtime.preprocess import to_8_bit
from defectflow.runtime.rules import Size
from defectflow.runtime.verdict import rulings

Mark = tuple[Sequence[float], str, tuple[int, int, int]]
"""A box, its caption, and its RGB colour."""

LABELLED = (0, 140, 255)
EXCUSED_LABEL = (170, 220, 255)
DEFECT = (230, 30, 30)
SOUND = (0, 170, 70)
UNCOUNTED = (150, 60, 210)
REGION = (255, 200, 0)
_COLOURS: dict[str | None, tuple[int, int, int]] = {None: DEFECT, "good_class": SOUND, "review": (215, 120, 0)}
_EXCUSES = {"region": "outside", "min_size": "too small", "thresholds": "too faint", "review": "review"}


def marks(found: Detections, card: Card, frame: Size | None = None) -> list[Mark]:
    """Colour each detection by whether it counted. One that a rule excuses gets that rule's name."""
    marked = []
    rows = zip(found.boxes.tolist(), found.classes.tolist(), found.scores, rulings(found, card, frame), strict=True)
    for box, name, score, (rule, size_mm) in rows:
        size = "" if size_mm is None else f" {size_mm:.3g} mm"
        excuse = f" ({_EXCUSES[rule]})" if rule and rule in _EXCUSES else ""
        marked.append((box, f"{name} {score:.2f}{size}{excuse}", _COLOURS.get(rule, UNCOUNTED)))
    return marked[::-1]  # the surest is drawn last, and so lies on top


def heat_colours(image: Pixels, card: Card, heat: NDArray[np.float32]) -> Pixels:
    """Tint an 8-bit copy of the image by a heat map: blue where it is ordinary, and red from the threshold up."""
    threshold = card.threshold_of(ANOMALY)
    ordinary = min(float(np.median(heat)), 0.8 * threshold)
    levels = np.interp(heat, [ordinary, threshold, (1 + threshold) / 2], [20, 215, 255]).astype(np.uint8)
    colours = cv2.applyColorMap(cv2.resize(levels, image.shape[1::-1]), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(to_8_bit(image, card), 0.5, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.5, 0)


def draw(
    image: Pixels, card: Card, marked: Iterable[Mark], view: Sequence[int] | None = None, side: int | None = None
) -> bytes:
    """Return a JPEG of the `view` (x0, y0, x1, y1) of the image, with its longer side scaled to `side`.

    The card's region is outlined on it.
    """
    left, top, right, bottom = view or (0, 0, image.shape[1], image.shape[0])
    scale = side / max(right - left, bottom - top) if side else 1.0
    size = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    canvas = cv2.resize(to_8_bit(image[top:bottom, left:right], card), size, interpolation=cv2.INTER_AREA)
    if canvas.dtype != np.uint8:  # a depth that the model refuses, and has no window for
        canvas = cv2.normalize(canvas, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    weight = max(1, round(max(size) / 700))
    if card.rules.region and not card.rules.size_fault((image.shape[1], image.shape[0])):
        corners = ((np.array(card.rules.region) - (left, top)) * scale).round().astype(np.int32)
        cv2.polylines(canvas, [corners], True, REGION, weight + 1, cv2.LINE_AA)
    for box, caption, colour in marked:
        x0, y0, x1, y1 = (round((value - origin) * scale) for value, origin in zip(box, (left, top) * 2, strict=True))
        cv2.rectangle(canvas, (x0, y0), (x1, y1), colour, weight + 1)
        if caption and x1 > 0 and y1 > 0:
            (width, height), below = cv2.getTextSize(caption, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * weight, weight)
            x = max(0, min(x0, size[0] - width))
            y = max(y0, height + below)
            cv2.rectangle(canvas, (x, y - height - below), (x + width, y), colour, cv2.FILLED)
            cv2.putText(canvas, caption, (x, y - below), cv2.FONT_HERSHEY_SIMPLEX, 0.4 * weight, (255,) * 3, weight)
    return cv2.imencode(".jpg", cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
