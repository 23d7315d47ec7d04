"""Telling which frames show the same part as the frame before, as when a camera runs freely or a line stands still."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.data.splits.likeness import Likeness, Thumbnail, compare, outline
from defectflow.monitoring.shadow.frames import Frame

_STEPS = (-32, -16, -8, -4, 4, 8, 16, 32)  # to the frames that show how much this product's parts differ
_MUCH_CLOSER = 0.15


def repeats(frames: Sequence[Frame], thumbnails: Sequence[Thumbnail]) -> set[tuple[int, int]]:
    """Return the pairs of rows in which a frame repeats its station's frame before. The frames are oldest first.

    The order of their names is tried too, since copying files loses their times, and two cameras take turns.
    """
    pairs: set[tuple[int, int]] = set()
    for station in {frame.station for frame in frames}:
        by_time = tuple(row for row, frame in enumerate(frames) if frame.station == station)
        by_name = tuple(sorted(by_time, key=lambda row: _padded(frames[row].name)))
        for rows in {by_time, by_name}:
            pairs.update((rows[place - 1], rows[place]) for place in _in_order([thumbnails[row] for row in rows]))
    return pairs


def _padded(name: str) -> str:
    """A name by which frame 9 sorts before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _in_order(thumbnails: Sequence[Thumbnail]) -> list[int]:
    """The places of the frames that repeat the one before.

    A repeat is a copy of it, or is far closer to it than to its other neighbours, as after a small shift.
    """
    if len(thumbnails) < 2:
        return []
    outlines = np.array([outline(thumbnail).ravel() for thumbnail in thumbnails])
    outlines /= np.linalg.norm(outlines, axis=1, keepdims=True) + 1e-6
    usual = np.median([_distances(outlines, step) for step in _STEPS], axis=0)
    is_close = _distances(outlines, 1) < _MUCH_CLOSER * usual
    return [
        row
        for row in range(1, len(thumbnails))
        if is_close[row] or compare(thumbnails[row - 1], thumbnails[row], 0, False) >= Likeness.COPY
    ]


def _distances(outlines: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    """From each frame to the one `step` frames earlier, counted round the ends."""
    return np.asarray(1 - np.einsum("nk,nk->n", outlines, np.roll(outlines, step, axis=0)))
