"""A plant's specification, and the geometry by which it excuses a box, whether detected or labelled."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
"""An upright image's width and height."""

_ROUNDING = 1e-9  # so that 3 pixels of 0.7 mm reach a limit of 2.1 mm


class Measured(NamedTuple):
    """What the size and region rules make of some boxes."""

    sides: NDArray[np.float64]
    """The longer side of the defect that each box is a piece of, in pixels."""
    excuses: NDArray[np.str_]
    """The rule that excuses each: "region", "min_size", or "" if none does."""


@dataclass(frozen=True)
class Rules:
    """The settings under `rules`, as a card stores them. It is false if nothing is set."""

    mm_per_pixel: float | None = None
    min_size: dict[str, float] = field(default_factory=dict)
    """By class, the longer side from which a defect counts: in mm, or in pixels without a scale."""
    region: tuple[tuple[float, float], ...] | None = None
    """The corners of a polygon. A defect counts if any of its box lies inside."""
    thresholds: dict[str, float] = field(default_factory=dict)
    """By class, a score that takes the place of the fitted threshold."""
    required: tuple[str, ...] = ()
    """The good classes that must be seen for OK."""
    review_share: float = 0.0
    frame_sizes: tuple[Size, Size] | None = None
    """The smallest and the largest frame for which the scale, the sizes and the region hold."""

    def __bool__(self) -> bool:
        return self != Rules()

    @property
    def can_excuse(self) -> bool:
        """Whether there is a size or a region rule."""
        return bool(self.min_size or self.region)

    def size_fault(self, frame: Size | None) -> str | None:
        """Say so if a pixel of this frame may stand for another length or place than the rules assume."""
        if frame is None or self.frame_sizes is None:
            return None
        smallest, largest = self.frame_sizes
        if all(low <= side <= high for low, side, high in zip(smallest, frame, largest, strict=True)):
            return None
        known = " to ".join(f"{width:,} × {height:,}" for width, height in dict.fromkeys(self.frame_sizes))
        return f"the frame has {frame[0]:,} × {frame[1]:,} pixels, but the model's rules were set for {known}"

    def measure(
        self,
        boxes: NDArray[np.float32],
        classes: NDArray[np.str_],
        frame: Size | None,
        *,
        ranked: bool,
        allowance: float = 0.0,
    ) -> Measured:
        """Apply the size and region rules to boxes that are first grown by the share `allowance`.

        A long defect may come in pieces, so the touching boxes of a class with a size rule are measured as one. If
        they are `ranked` by score, a box joins only those before it, so that a faint box never enlarges a sure one.
        Nothing is excused in a frame of another size.
        """
        corners = boxes.astype(np.float64)
        sides = (corners[:, 2:] - corners[:, :2]).max(1)
        excuses = np.full(len(boxes), "", "U8")
        if not self.can_excuse or self.size_fault(frame):
            return Measured(sides, excuses)
        inside = np.ones(len(boxes), bool)
        if self.region:
            growth = np.tile(corners[:, 2:] - corners[:, :2], 2) * allowance / 2 * (-1, -1, 1, 1)
            inside = _touching(corners + growth, np.array(self.region))
        for name, least in self.min_size.items():
            rows = np.flatnonzero(classes == name)
            sides[rows], inside[rows] = _joined(corners[rows], inside[rows], ranked)
            lengths = sides[rows].round(2) * (1 + allowance) * (self.mm_per_pixel or 1)
            excuses[rows[lengths < least - _ROUNDING]] = "min_size"
        excuses[~inside] = "region"
        return Measured(sides, excuses)


def _joined(
    boxes: NDArray[np.float64], inside: NDArray[np.bool_], ranked: bool
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For each box's chain of touching boxes: its longer side, and whether any of it is `inside`."""
    before = np.tril((boxes[:, None, :2] <= boxes[:, 2:]).all(2) & (boxes[:, None, 2:] >= boxes[:, :2]).all(2), -1)
    # A chain is known by its latest box, whose row holds the outline of the chain so far.
    latest = list(range(len(boxes)))
    outlines = boxes.tolist()
    reaches = inside.tolist()
    for row, other in np.argwhere(before).tolist():
        while latest[other] != other:
            latest[other] = latest[latest[other]]
            other = latest[other]
        if other != row:
            latest[other] = row
            x0, y0, x1, y1 = zip(outlines[row], outlines[other], strict=True)
            outlines[row] = [min(x0), min(y0), max(x1), max(y1)]
            reaches[row] |= reaches[other]
    for row in reversed(range(len(boxes))):
        latest[row] = row if ranked else latest[latest[row]]
    joined = np.reshape(outlines, (-1, 4))[latest]
    return (joined[:, 2:] - joined[:, :2]).max(1), np.array(reaches, bool)[latest]


def _touching(boxes: NDArray[np.float64], polygon: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each box shares a point with the polygon: an edge meets it, or it lies wholly inside."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2
    outline = polygon.astype(np.float32)
    touching = np.array([cv2.pointPolygonTest(outline, centre, False) >= 0 for centre in centres.tolist()], bool)
    for start, end in zip(polygon, np.roll(polygon, -1, 0), strict=True):
        normal = (end - start)[::-1] * (1, -1)
        beside = ((boxes[:, :2] <= np.maximum(start, end)) & (boxes[:, 2:] >= np.minimum(start, end))).all(1)
        touching |= beside & (np.abs((centres - start) @ normal) <= halves @ np.abs(normal))
    return touching
