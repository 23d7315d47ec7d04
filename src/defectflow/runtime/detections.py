"""One array type for detections, and the non-maximum suppression that fills it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from .card import Card

MIN_SCORE = 0.001
MAX_PER_CLASS = 100
_MAX_CANDIDATES_PER_CLASS = 1000
_SOFT_NMS_GRID = 30_000  # OpenCV's soft NMS takes whole numbers, and their areas must fit 31 bits


@dataclass(frozen=True)
class Detections:
    """What was found in one image, highest score first."""

    boxes: NDArray[np.float32]
    """[n, 4] as x0, y0, x1, y1, in pixels of the upright image."""
    scores: NDArray[np.float32]
    classes: NDArray[np.str_]

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.str_))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(self.boxes[rows], self.scores[rows], self.classes[rows])

    def above(self, score: float) -> Self:
        """Those with at least this score."""
        return self[self.scores.astype(np.float64) >= score]

    def defects(self, good_classes: Collection[str]) -> Self:
        return self[~np.isin(self.classes, list(good_classes))] if good_classes else self

    def records(self) -> list[dict[str, Any]]:
        rows = zip(self.classes.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [{"class": name, "score": score, "box": [round(v, 2) for v in box]} for name, score, box in rows]


def suppress(
    boxes: NDArray[np.float32], scores: NDArray[np.float32], card: Card, floor: float = MIN_SCORE
) -> Detections:
    """Keep the best of each cluster of `boxes` [N, 4], class by class, given `scores` [N, C].

    Scores under `floor` are skipped, which saves time and changes no detection above it.
    """
    grid = _SOFT_NMS_GRID / boxes.max(initial=1)
    wanted = scores >= np.float32(max(floor * 0.999, MIN_SCORE))
    candidates = np.flatnonzero(wanted.any(1))
    boxes, scores, wanted = boxes[candidates], scores[candidates], wanted[candidates]
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    visible = (rects[:, 2] > 0) & (rects[:, 3] > 0)
    kept, kept_scores = [], []
    for column, high in zip(scores.T, wanted.T, strict=True):
        rows = np.flatnonzero(high & visible)
        rows = rows[np.argsort(-column[rows], kind="stable")[:_MAX_CANDIDATES_PER_CLASS]]
        best, best_scores = _suppress_class(rects[rows], column[rows], card, grid)
        kept.append(rows[best])
        kept_scores.append(best_scores)
    names = np.repeat(card.classes, [len(rows) for rows in kept])
    found = Detections(boxes[np.concatenate(kept)], np.concatenate(kept_scores), names)
    return found[np.argsort(-found.scores, kind="stable")]


def _suppress_class(rects: Any, scores: Any, card: Card, grid: float) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    if card.nms == "hard" or not len(rects):
        best = np.asarray(cv2.dnn.NMSBoxes(rects, scores, 0, card.nms_iou), np.intp)[:MAX_PER_CLASS]
        return best, scores[best]
    method = cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_LINEAR if card.nms == "linear" else cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN
    whole = (rects * grid).round().astype(np.int32)
    lowered, order = cv2.dnn.softNMSBoxes(whole, scores, MIN_SCORE, card.nms_iou, MAX_PER_CLASS, card.nms_sigma, method)
    return np.asarray(order, np.intp), np.asarray(lowered, np.float32)
