"""A labelled image with what a model made of it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.specification import excused_labels
from defectflow.report.drawing import EXCUSED_LABEL, LABELLED, Mark, draw, heat_colours, marks
from defectflow.runtime import Card, Detections, Inspector
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.images import ImageError, read_image
from defectflow.runtime.verdict import judge

SIDE = 320


class Picture(NamedTuple):
    file: str
    caption: str
    jpeg: bytes
    heat: bytes | None = None
    """The whole image under the model's heat map, if it has one."""


class Painter:
    """Draws one model's results. Heat maps take its `folder`, since they are not kept with predictions."""

    def __init__(self, card: Card, folder: Path | None = None) -> None:
        self.card = card
        self._folder = folder

    @property
    def has_heat(self) -> bool:
        return self._folder is not None and (not self.card.finds_classes or self.card.anomaly_size is not None)

    @cached_property
    def _inspector(self) -> Inspector:
        assert self._folder
        return Inspector.load(self._folder, threads=1)

    def listed(self, example: Example, found: Detections) -> Detections:
        """Return the detections that `predict` would list."""
        return judge(found, self.card, (example.width, example.height)).detections

    def picture(
        self, example: Example, found: Detections, caption: str, focus: NDArray[np.float32], side: int = SIDE
    ) -> Picture:
        """Draw the labels and the listed detections. The first box of `focus` is brought into view."""
        card = self.card
        image = read_image(example.path)
        listed = self.listed(example, found)
        excuses = excused_labels(example, card.rules, card.good_classes)
        labels: list[Mark] = [
            (box, "", EXCUSED_LABEL if excuse else LABELLED)
            for box, excuse in zip(example.boxes.tolist(), excuses, strict=True)
        ]
        view = _view(example, focus[0]) if len(focus) and card.finds_classes else None
        jpeg = draw(image, card, labels + marks(listed, card, (example.width, example.height)), view, side)
        tinted = None
        if self.has_heat and (not card.finds_classes or ANOMALY in listed.classes):
            with suppress(ImageError):  # the model refuses this image
                heat = self._inspector.heat_map(example.path)
                tinted = None if heat is None else draw(heat_colours(image, card, heat), card, [], view, side)
        return Picture(example.file, caption, jpeg, tinted)


def _view(example: Example, box: NDArray[np.float32]) -> list[int]:
    """A window around a box. In the whole of a large image, a small defect would vanish."""
    size = np.array([example.width, example.height])
    first, last = box.reshape(2, 2)
    window = np.minimum(max(SIDE, 3 * (last - first).max()), size)
    corner = ((first + last - window) / 2).clip(0, size - window)
    return list(np.concatenate([corner, corner + window]).astype(int).tolist())
