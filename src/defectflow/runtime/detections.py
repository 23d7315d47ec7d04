"""One array type for detections, and the non-maximum suppression that fills it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from .card import Card
from .records import DetectionRecord

MIN_SCORE = 0.001
_CANDIDATES_PER_KEPT = 10
_LEEWAY = 0.999  # for the rounding of a floor to float32
_VOTE_IOU = 0.6
_VOTE_SHARE = 0.3  # of the kept box's score, that a voter needs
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
        """Return the detections with at least this score."""
        return self[self.scores.astype(np.float64) >= score]

    def defects(self, good_classes: Collection[str]) -> Self:
        return self[~np.isin(self.classes, list(good_classes))] if good_classes else self

    def top_defect(self, good_classes: Collection[str]) -> float:
        """Return the score of the highest defect, or 0 if there is none."""
        return float(self.defects(good_classes).scores.max(initial=0))

    def top_score(self, name: str) -> float:
        """Return the highest score of one class, or 0 if there is none."""
        return float(self.scores[self.classes == name].max(initial=0))

    def records(self) -> list[DetectionRecord]:
        """Return the JSON form of each detection."""
        rows = zip(self.classes.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [{"class": name, "score": score, "box": [round(v, 2) for v in box]} for name, score, box in rows]


@dataclass(frozen=True)
class Candidates:
    """The network's boxes in one image, before non-maximum suppression."""

    boxes: NDArray[np.float32]
    """[N, 4], in pixels of the upright image."""
    scores: NDArray[np.float32]
    """[N, C]"""
    extent: float
    """The image's longer side."""


def lowest_candidate(floor: float, card: Card) -> np.float32:
    """Return the score below which a box can neither become nor move a detection that scores `floor`."""
    return np.float32(max(floor * _LEEWAY * (_VOTE_SHARE if card.voting else 1), MIN_SCORE))


def suppress(candidates: Candidates, card: Card, floor: float = MIN_SCORE) -> Detections:
    """Keep the best of each cluster, class by class. Leaving out scores under `floor` changes none above it."""
    sides = candidates.boxes[:, 2:] - candidates.boxes[:, :2]
    wanted = (candidates.scores >= lowest_candidate(floor, card)) & (sides.min(1, keepdims=True) > 0)
    boxes = []
    scores = []
    names = []
    for label in (wanted & (candidates.scores >= floor * _LEEWAY)).any(0).nonzero()[0].tolist():
        rows = wanted[:, label].nonzero()[0]
        column = candidates.scores[:, label]
        room = _CANDIDATES_PER_KEPT * card.max_per_class
        if card.rules.can_excuse:  # the many boxes of excused defects must not crowd out one that counts
            room = max(room, int((column[rows] >= card.stops_from(card.classes[label]) * _LEEWAY).sum()))
        rows = rows[(-column[rows]).argsort(kind="stable")[:room]]
        own = candidates.boxes[rows]
        own_scores = column[rows]
        best, best_scores = _best(np.concatenate([own[:, :2], sides[rows]], 1), own_scores, card, candidates.extent)
        boxes.append(_voted(own, own_scores, best) if card.voting else own[best])
        scores.append(best_scores)
        names += [card.classes[label]] * len(best)
    if not names:
        return Detections.none()
    found = Detections(np.concatenate(boxes), np.concatenate(scores), np.array(names))
    return found[np.argsort(-found.scores, kind="stable")]


def _best(rects: Any, scores: Any, card: Card, extent: float) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    if card.nms == "hard":
        best = np.asarray(cv2.dnn.NMSBoxes(rects, scores, 0, card.nms_iou), np.intp)[: card.max_per_class]
        return best, scores[best]
    method = cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_LINEAR if card.nms == "linear" else cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN
    whole = (rects * (_SOFT_NMS_GRID / extent)).round().astype(np.int32)
    lowered, order = cv2.dnn.softNMSBoxes(
        whole, scores, MIN_SCORE, card.nms_iou, card.max_per_class, card.nms_sigma, method
    )
    return np.asarray(order, np.intp), np.asarray(lowered, np.float32)


def _voted(boxes: NDArray[np.float32], scores: NDArray[np.float32], best: NDArray[np.intp]) -> NDArray[np.float32]:
    """Box voting (Gidaris and Komodakis, 2015): each of the `best` becomes the mean of its cluster, by score."""
    x0, y0, x1, y1 = boxes.T
    width = np.minimum(x1, x1[best, None]) - np.maximum(x0, x0[best, None])
    height = np.minimum(y1, y1[best, None]) - np.maximum(y0, y0[best, None])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    areas = (x1 - x0) * (y1 - y0)
    close = shared >= _VOTE_IOU * (areas + areas[best, None] - shared)
    weights = (close & (scores >= _VOTE_SHARE * scores[best, None])) * scores.astype(np.float64)
    return np.asarray(weights @ boxes / weights.sum(1, keepdims=True), np.float32)
