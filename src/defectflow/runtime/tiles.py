"""Running the network on a large image piece by piece, so that memory does not grow with the image."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .preprocess import STRIDE

TILE = 1536
"""About the longest side that the network is given, without the overlap."""
_SEAM = 8  # pixels; both tiles report a box whose centre is this near their seam, and NMS keeps one


class Span(NamedTuple):
    """A tile's place along one axis."""

    start: int
    end: int
    low: float
    high: float
    """It answers for the boxes whose centres lie from `low` to `high`. Beyond those it may see only part of one."""


def spans(length: int, overlap: int | None) -> Iterator[Span]:
    """Yield the tiles' places along an axis.

    They start on the coarsest stride, so that every tile has the cells that the whole image would.
    """
    count = math.ceil(length / max(TILE, 8 * overlap)) if overlap else 1
    step = STRIDE * math.ceil(length / count / STRIDE)
    margin = STRIDE * math.ceil((overlap or 0) / STRIDE)
    for first in range(0, length, step):
        low = first - _SEAM if first else -math.inf
        high = first + step + _SEAM if first + step < length else math.inf
        yield Span(max(first - margin, 0), min(first + step + margin, length), low, high)
