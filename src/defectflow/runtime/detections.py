"""One array type for detections, and the non-maximum suppression that fills it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

MIN_SCORE = 0.001
MAX_PER_CLASS = 100
_MAX_CANDIDATES_PER_CLASS = 1000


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


def suppress(boxes: NDArray[np.float32], scores: NDArray[np.float32], classes: Sequence[str], iou: float) -> Detections:
    """Keep the best of each cluster of `boxes` [N, 4], class by class, given `scores` [N, C]."""
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    visible = (rects[:, 2] > 0) & (rects[:, 3] > 0)
    kept = []
    for column in scores.T:
        rows = np.flatnonzero((column >= MIN_SCORE) & visible)
        best = cv2.dnn.NMSBoxes(rects[rows], column[rows], 0, iou, top_k=_MAX_CANDIDATES_PER_CLASS)  # type: ignore[arg-type]
        kept.append(rows[np.asarray(best, np.intp)[:MAX_PER_CLASS]])
    rows = np.concatenate(kept)
    labels = np.repeat(np.arange(len(kept)), [len(k) for k in kept])
    found = Detections(boxes[rows], scores[rows, labels], np.asarray(classes)[labels])
    return found[np.argsort(-found.scores, kind="stable")]
