"""Cutting training crops out of an image: where, at what zoom, and turned which way. Boxes follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.config.train_groups import CropSettings
from defectflow.data.examples import Example
from defectflow.runtime.images import Pixels
from defectflow.runtime.preprocess import PADDING
from defectflow.training.sampler import Boxes

MIN_VISIBLE = 0.3
"""The share of a box that must be left for it to be learned."""
_AROUND_A_BOX = 0.8  # the share of crops that are aimed, where an image has something to aim at
_AROUND_AN_ALARM = 0.3  # of those, where it has both boxes and false alarms
_CALM_SPREAD = 0.2  # of the full zoom and shift

Sample = tuple[Pixels, NDArray[np.float64]]
"""An image, grey or RGB, and its rows of class, x0, y0, x1, y1."""


class _View(NamedTuple):
    """Takes a point x, y of the image into the crop: times `gain`, plus `shift`, then in the order of `axes`."""

    gain: NDArray[np.float64]
    shift: NDArray[np.float64]
    axes: list[int]


@dataclass(frozen=True)
class Cropper:
    """A cutter of random crops, most of which are aimed at a box or at a false alarm."""

    settings: CropSettings
    size: tuple[int, int]
    """The crops' width and height."""
    classes: tuple[str, ...]
    """Sorted, as the network's scores are."""

    def crops(
        self, example: Example, image: Pixels, alarms: Boxes, count: int, calm: bool, random: np.random.Generator
    ) -> list[Sample]:
        """Cut `count` crops from `image`, which is the example's at the input size."""
        frame = np.array(image.shape[1::-1])
        scale = frame / (example.width, example.height)
        corners = np.reshape(example.boxes, (-1, 2, 2)) * scale
        alarm_corners = np.reshape(alarms, (-1, 2, 2)) * scale
        labels = np.searchsorted(self.classes, example.classes)
        crops = []
        for _ in range(count):
            at_alarm = len(alarms) and (not len(corners) or random.random() < _AROUND_AN_ALARM)
            view = self._view(frame, alarm_corners if at_alarm else corners, _CALM_SPREAD if calm else 1, random)
            crops.append(self._cut(image, labels, corners, view))
        return crops

    def _view(
        self, frame: NDArray[np.int64], aims: NDArray[np.float64], spread: float, random: np.random.Generator
    ) -> _View:
        """A random turn, zoom, place and flip."""
        swapped = bool(self.settings.turns) and random.random() < 0.5
        axes = [1, 0] if swapped else [0, 1]
        size = np.take(self.size, axes)
        gain = self.settings.zoom ** (spread * (random.uniform(-1, 1) + random.uniform(-0.3, 0.3, 2)))
        shift = _shift(size, frame * gain, aims * gain, spread, random)
        flipped = self._flipped_axes(swapped, random)
        return _View(np.where(flipped, -gain, gain), np.where(flipped, size - shift, shift), axes)

    def _flipped_axes(self, swapped: bool, random: np.random.Generator) -> list[bool]:
        """Whether to flip x and y. Each flip mirrors, as swapping the axes does, so two of them make a turn."""
        x, y = (random.random(2) < 0.5).tolist()
        if self.settings.flips:
            return [x, y]
        return [x, x != swapped] if self.settings.turns else [False, False]

    def _cut(self, image: Pixels, labels: NDArray[np.intp], corners: NDArray[np.float64], view: _View) -> Sample:
        gain, shift, axes = view
        # Boxes measure from pixel edges and OpenCV from pixel centres.
        matrix = np.column_stack([np.diag(gain), shift + (gain - 1) / 2])[axes]
        moved = np.sort(corners * gain + shift, axis=1)[..., axes]
        rows = visible_boxes(np.column_stack([labels, moved.reshape(-1, 4)]), (0, 0, *self.size))
        return cv2.warpAffine(image, matrix, self.size, borderValue=PADDING), rows


def visible_boxes(rows: NDArray[np.float64], window: Sequence[int]) -> NDArray[np.float64]:
    """Clip a sample's rows to the window x0, y0, x1, y1, and drop those of which too little is left to learn from."""
    first, last = np.reshape(window, (2, 2))
    whole = rows[:, 1:].reshape(-1, 2, 2)
    seen = whole.clip(first, last)
    sides = seen[:, 1] - seen[:, 0]
    visible = sides.prod(1) / (whole[:, 1] - whole[:, 0]).prod(1)
    kept = (visible >= MIN_VISIBLE) | ((sides >= 1).all(1) & (sides >= (last - first) / 2).any(1))
    return np.column_stack([rows[kept, 0], seen[kept].reshape(-1, 4)])


def _shift(
    size: NDArray[np.int64],
    frame: NDArray[np.float64],
    aims: NDArray[np.float64],
    spread: float,
    random: np.random.Generator,
) -> NDArray[np.float64]:
    """A random place for the zoomed `frame` in a crop of `size`, which mostly shows one of the zoomed `aims`."""
    slack = size - frame
    margin = 0.1 * spread * size
    low = np.minimum(slack, 0) - margin
    high = np.maximum(slack, 0) + margin
    shift: NDArray[np.float64] = random.uniform(low, high)
    if len(aims) and random.random() < _AROUND_A_BOX:
        first, last = aims[random.integers(len(aims))]
        ends = np.sort([-first, size - last], axis=0)  # the shifts that keep that box whole
        shift = random.uniform(*ends.clip(low, high))
    return shift
