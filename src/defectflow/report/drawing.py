"""Boxes drawn on an image, for the report's galleries and for `predict --draw`."""

from collections.abc import Iterable, Sequence

import cv2

from defectflow.runtime import Card, Detections
from defectflow.runtime.images import Pixels
from defectflow.runtime.preprocess import to_8_bit

Mark = tuple[Sequence[float], str, tuple[int, int, int]]
"""A box, its caption, and its RGB colour."""

LABELLED = (0, 140, 255)
DEFECT = (230, 30, 30)
SOUND = (0, 170, 70)


def marks(found: Detections, card: Card) -> list[Mark]:
    return [
        (box, f"{name} {score:.2f}", SOUND if name in card.good_classes else DEFECT)
        for box, name, score in zip(found.boxes.tolist(), found.classes.tolist(), found.scores, strict=True)
    ]


def draw(
    image: Pixels, card: Card, marked: Iterable[Mark], view: Sequence[int] | None = None, side: int | None = None
) -> bytes:
    """Return a JPEG of the `view` (x0, y0, x1, y1) of the image, with its longer side scaled to `side`."""
    left, top, right, bottom = view or (0, 0, image.shape[1], image.shape[0])
    scale = side / max(right - left, bottom - top) if side else 1.0
    size = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    canvas = cv2.resize(to_8_bit(image[top:bottom, left:right], card), size, interpolation=cv2.INTER_AREA)
    weight = max(1, round(max(size) / 700))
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
