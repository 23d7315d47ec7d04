"""How unlike the training pictures a picture is, by the detector's own features."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

GRID = 4
"""A picture is described by this many regions along each side."""


@dataclass(frozen=True)
class Gaussian:
    """A normal distribution of features, kept as its main axes and one spread for all other directions."""

    mean: Floats
    """[places, F]. Each place in the picture has its own mean, and all share the rest."""
    axes: Floats
    """[F, K], orthonormal."""
    spreads: Floats
    """[K + 1]: the standard deviation along each axis, and last that of the other directions."""

    def distances(self, features: Floats) -> Floats:
        """Return the logarithm of the Mahalanobis distance per feature, for each row of [..., places, F]."""
        offsets = features - self.mean
        along = offsets @ self.axes
        rest = offsets - along @ self.axes.T
        squares = np.square(along / self.spreads[:-1]).sum(-1) + np.square(rest / self.spreads[-1]).sum(-1)
        return np.asarray(np.log(squares / len(self.axes) + 0.01) / 2, np.float32)


def regions(cells: Floats) -> Floats:
    """Average the network's features [F, rows, columns] over each region, to [GRID × GRID, F]."""
    count, rows, columns = cells.shape
    return (cells.reshape(count, -1) @ _pooling(rows, columns)).T


def whole(features: Floats) -> Floats:
    """Average the regions' features [..., regions, F] to those of the picture, [..., 1, F]."""
    return np.asarray(features.mean(-2, keepdims=True), np.float32)


@lru_cache(maxsize=16)
def _pooling(rows: int, columns: int) -> Floats:
    down, across = (np.eye(n).repeat(GRID, 1).reshape(n, GRID, n).mean(2) for n in (rows, columns))
    return np.kron(down, across).astype(np.float32)
