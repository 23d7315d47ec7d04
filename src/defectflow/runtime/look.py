"""A picture's look: what the frame check measured in it, packed small enough to keep for every part."""

from typing import NamedTuple, Self

import numpy as np

from .measures import COLOUR_VALUES, GRID, TEXTURE_VALUES, Floats, Measures, Survey
from .spectrum import GRAIN_VALUES

_STORED = "<f2"
_WIDTHS = (len(Measures._fields), TEXTURE_VALUES, GRID**2, GRID**2, GRAIN_VALUES, COLOUR_VALUES)
LOOK_BYTES = sum(_WIDTHS) * np.dtype(_STORED).itemsize


def packed_look(surveyed: Survey) -> bytes:
    """Return a picture's look as records and cards store it. Its layout is part of their formats."""
    textures = surveyed.textures
    middle = textures.reshape(GRID, GRID, -1)[1:-1, 1:-1].mean((0, 1))
    parts = (surveyed.measures, middle, textures[:, 0], textures[:, 1], surveyed.grain, surveyed.colours)
    return np.concatenate(parts).astype(_STORED).tobytes()


class Looks(NamedTuple):
    """The looks of some pictures, with a row for each."""

    measures: Floats
    """In the order of `Measures`."""
    texture: Floats
    """The mean texture of the regions in the middle, which a band at the frame's edge leaves as they are."""
    levels: Floats
    """The logarithm of each region's mean level."""
    deviations: Floats
    """The logarithm of each region's standard deviation."""
    grain: Floats
    colours: Floats

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Read packed looks that follow each other."""
        rows = np.frombuffer(packed, _STORED).reshape(-1, sum(_WIDTHS)).astype(np.float32)
        return cls(*np.split(rows, np.cumsum(_WIDTHS[:-1]), axis=1))

    def measure(self, name: str) -> Floats:
        """Return one of `Measures` for each picture."""
        return self.measures[:, Measures._fields.index(name)]
