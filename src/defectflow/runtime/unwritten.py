"""Telling the zeros of a half-written, uncompressed file from a picture's own black.

Writing stops at any byte, so nearly always inside a row. That leaves a step of one row's height in an edge that is
otherwise straight. A black border has no step, and the outline of a part on black changes from row to row.
"""

import numpy as np
from numpy.typing import NDArray

from .encoded import Size, half_written

_SAMPLED_COLUMNS = 8
_CLEARLY_LIT = 8  # the level from which a pixel is no noise on black
_MIN_FAINT_STEP = 16  # pixels
_FILLED = 0.9  # the share of lit pixels from which rows show no black background
_STEP_TO_OUTLINE = 8  # how many times longer a step is than the outline's own changes in the rows before it
# A thresholded picture has such steps of its own, wherever an edge runs nearly along its rows.
_BILEVEL_STEP_TO_OUTLINE = 32
_BILEVEL_MIN_SHARE = 0.1  # of the rows, that must be empty


def check_rows(data: bytes | memoryview, start: int, row_count: int, row_bytes: int, pixel_bits: int) -> None:
    """Refuse the uncompressed rows that begin at the offset `start` if some of them were never written."""
    rows = np.frombuffer(data, np.uint8, row_count * row_bytes, start).reshape(row_count, row_bytes)
    if rows[:, :: max(1, row_bytes // _SAMPLED_COLUMNS)].any(1).all():
        return
    pixel_bytes = max(1, pixel_bits // 8)
    pixels = rows[:, : row_bytes - row_bytes % pixel_bytes].reshape(row_count, -1, pixel_bytes)
    is_empty = np.pad(rows.max(1) == 0, 1)
    for first, end in np.flatnonzero(is_empty[1:] != is_empty[:-1]).reshape(-1, 2):
        before = pixels[max(0, first - 3) : first].max(2)
        if pixel_bits == 1 or _is_bilevel(before):
            is_long = end == row_count and end - first >= _BILEVEL_MIN_SHARE * row_count
            is_unwritten = is_long and _has_step(before, 1, _MIN_FAINT_STEP, _BILEVEL_STEP_TO_OUTLINE)
        else:
            # Where the picture goes on, as after a block that was written late, the step has a twin.
            after = pixels[end : end + 3].max(2)[::-1, ::-1]
            is_unwritten = _breaks_off(before) and (end == row_count or _breaks_off(after))
        if is_unwritten:
            raise half_written()


def check_tiles(levels: NDArray[np.uint8], tile: Size) -> None:
    """Refuse a picture [height, width] of uncompressed tiles if the last of them were never written.

    Its lower edge is then level, but for a step up to one tile high, exactly where two tiles meet.
    """
    is_lit = levels[::-1] > 0
    depths = np.where(is_lit.any(0), len(levels) - is_lit.argmax(0), 0)
    for seam in range(tile.width, len(depths), tile.width):
        left = depths[seam - tile.width : seam]
        right = depths[seam : seam + tile.width]
        if np.ptp(left) <= 1 and np.ptp(right) <= 1 and 1 < left[-1] - right[0] <= tile.height:
            is_black_beyond = depths[seam:].max() <= right[0] and depths[:seam].min() >= left[-1]
            if is_black_beyond:
                raise half_written()


def _is_bilevel(levels: NDArray[np.uint8]) -> bool:
    return bool(((levels <= 1) | (levels == 255)).all())


def _breaks_off(levels: NDArray[np.uint8]) -> bool:
    min_step = 1 if np.count_nonzero(levels) >= _FILLED * levels.size else 2
    is_clear = _has_step(levels, _CLEARLY_LIT, min_step, _STEP_TO_OUTLINE)
    return is_clear or _has_step(levels, 1, _MIN_FAINT_STEP, _STEP_TO_OUTLINE)


def _has_step(levels: NDArray[np.uint8], lit: int, min_step: int, step_to_outline: int) -> bool:
    """Whether the last of up to three rows stops short, where the one above it goes on at the level `lit` or more."""
    if not levels[-1:].any():
        return False
    if len(levels) == 1:
        levels = np.vstack([np.full_like(levels, levels.max()), levels])
    drops = (levels[:-1] >= lit) & (levels[1:] == 0)
    stop = np.flatnonzero(levels[-1])[-1] + 1
    step = np.count_nonzero(drops[-1, stop:])
    return bool(step >= min_step and step > step_to_outline * (np.count_nonzero(drops) - step))
