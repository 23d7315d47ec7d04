"""Cutting a training crop out of an image: how large, where, at what zoom, and turned which way. Boxes follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.config.train_groups import CropSettings
from defectflow.data.examples import Example
from defectflow.runtime.images import Pixels
from defectflow.runtime.preprocess import PADDING, STRIDE
from defectflow.training.packing import Size
from defectflow.training.sampler import MANY_REPEATS, USUAL_REPEATS, Aim

MIN_VISIBLE = 0.4
"""The share of a box that must be left for it to be learned."""
MIN_SIDE = 96
MAX_SIDE = 1024
"""Of an aimed crop. The network sees no further, so a longer box is learned in pieces."""
_SURROUNDINGS = 32  # pixels that a crop is at least wider and higher than its box
_CALM_ROOM = 1.6  # times its box, so that training ends on views more like whole images
_CALM_SHIFT = 0.2  # of the full shift
# Zooming blurs. A network that saw only zoomed crops would take a sharp image for a shrunken one, and shrink its boxes.
_EXACT = 0.25  # the share of crops that are not zoomed
_CALM_EXACT = 0.5
# At the start, after the usual number of repeats, and after many:
_ZOOM_SPREADS = (0.2, 1.0, 1.8)  # powers of train.zoom
_CALM_ZOOM_SPREADS = (0.2, 0.2, 1.0)
_STRETCHES = (0.3, 0.3, 0.6)  # of the zoom, by which width and height may differ from it

Sample = tuple[Pixels, NDArray[np.float64]]
"""An image, grey or RGB, and its rows of class, x0, y0, x1, y1.

A box of which too little is left to learn from has the class `-1 - c` in place of `c`. It is no background either.
"""


class Pose(NamedTuple):
    """How an image is scaled and turned for a crop: a point x, y is times `gain`, then in the order of `axes`."""

    gain: NDArray[np.float64]
    axes: list[int]
    flipped: list[bool]
    calm: bool
    """Whether zoom and shift are small, and the crop roomy."""

    @property
    def is_exact(self) -> bool:
        """Whether the crop keeps the image's own pixels, as the line will show them."""
        return bool((self.gain == 1).all())


def sizes_around(sides: NDArray[np.floating], canvas: Size) -> NDArray[np.int64]:
    """Return the sizes [..., 2] of crops that show boxes of these `sides` with their surroundings, in whole cells."""
    cells = np.ceil(np.maximum(sides + _SURROUNDINGS, MIN_SIDE) / STRIDE).astype(np.int64)
    return np.minimum(STRIDE * cells, canvas)


@dataclass(frozen=True)
class Cropper:
    """A cutter of random crops."""

    settings: CropSettings
    input_size: int
    classes: tuple[str, ...]
    """Sorted, as the network's scores are."""

    def pose(self, calm: bool, random: np.random.Generator, repeats: float = USUAL_REPEATS) -> Pose:
        """Draw a turn, a zoom and a flip. The more `repeats` of each box there have been, the more the zoom varies."""
        stages = (0, USUAL_REPEATS, MANY_REPEATS)
        spread = np.interp(repeats, stages, _CALM_ZOOM_SPREADS if calm else _ZOOM_SPREADS)
        stretch = np.interp(repeats, stages, _STRETCHES)
        swapped = bool(self.settings.turns) and random.random() < 0.5
        gain = self.settings.zoom ** (spread * (random.uniform(-1, 1) + random.uniform(-stretch, stretch, 2)))
        if random.random() < (_CALM_EXACT if calm else _EXACT):
            gain = np.ones(2)
        return Pose(gain, [1, 0] if swapped else [0, 1], self._flipped_axes(swapped, random), calm)

    def size(self, aim: Aim, pose: Pose, canvas: Size) -> Size:
        """Return the least size of a crop that shows its aim well."""
        sides = np.subtract(aim.box[2:], aim.box[:2]) * self.input_size * pose.gain
        width, height = sizes_around(sides[pose.axes] * (_CALM_ROOM if pose.calm else 1), canvas).tolist()
        return width, height

    def cut(
        self, example: Example, image: Pixels, aim: Aim | None, pose: Pose, size: Size, random: np.random.Generator
    ) -> Sample:
        """Cut a crop of `size` from `image`, which is the example's at the input size. The aim is whole if it fits."""
        frame = np.array(image.shape[1::-1])
        unturned = np.take(size, pose.axes)
        aimed = np.reshape(aim.box, (2, 2)) * self.input_size * pose.gain if aim and not aim.anywhere else None
        shift = _shift(unturned, frame * pose.gain, aimed, _CALM_SHIFT if pose.calm else 1, random)
        if pose.is_exact:
            shift = shift.round()
        shift = np.where(pose.flipped, unturned - shift, shift)
        gain = np.where(pose.flipped, -pose.gain, pose.gain)

        # Boxes measure from pixel edges and OpenCV from pixel centres.
        matrix = np.column_stack([np.diag(gain), shift + (gain - 1) / 2])[pose.axes]
        corners = np.reshape(example.boxes, (-1, 2, 2)) * (frame / (example.width, example.height))
        moved = np.sort(corners * gain + shift, axis=1)[..., pose.axes]
        rows = np.column_stack([np.searchsorted(self.classes, example.classes), moved.reshape(-1, 4)])
        return cv2.warpAffine(image, matrix, size, borderValue=PADDING), visible_boxes(rows, (0, 0, *size))

    def _flipped_axes(self, swapped: bool, random: np.random.Generator) -> list[bool]:
        """Whether to flip x and y. Each flip mirrors, as swapping the axes does, so two of them make a turn."""
        x, y = (random.random(2) < 0.5).tolist()
        if self.settings.flips:
            return [x, y]
        return [x, x != swapped] if self.settings.turns else [False, False]


def visible_boxes(rows: NDArray[np.float64], window: Sequence[int]) -> NDArray[np.float64]:
    """Clip a sample's rows to the window x0, y0, x1, y1, and mark those of which too little is left to learn from."""
    first, last = np.reshape(window, (2, 2))
    whole = rows[:, 1:].reshape(-1, 2, 2)
    seen = whole.clip(first, last)
    sides = seen[:, 1] - seen[:, 0]
    learned = sides.prod(1) >= MIN_VISIBLE * (whole[:, 1] - whole[:, 0]).clip(max=MAX_SIDE).prod(1)
    classes = np.where(learned | (rows[:, 0] < 0), rows[:, 0], -1 - rows[:, 0])
    shown = (sides > 0).all(1)
    return np.column_stack([classes[shown], seen[shown].reshape(-1, 4)])


def _shift(
    size: NDArray[np.int64],
    frame: NDArray[np.float64],
    aimed: NDArray[np.float64] | None,
    spread: float,
    random: np.random.Generator,
) -> NDArray[np.float64]:
    """A random place for the zoomed `frame` in a crop of `size`, which shows the zoomed corners `aimed`."""
    slack = size - frame
    margin = 0.1 * spread * size
    ends = np.array([np.minimum(slack, 0) - margin, np.maximum(slack, 0) + margin])
    if aimed is not None:
        ends = np.sort([-aimed[0], size - aimed[1]], axis=0).clip(*ends)  # the shifts that keep that box whole
    shift: NDArray[np.float64] = random.uniform(*ends)
    return shift
