"""How unlike the training pictures a picture is, without a list of what can go wrong."""

import base64
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from .measures import COLOUR_VALUES, GRID, TEXTURE_VALUES, Floats, Survey
from .spectrum import GRAIN_VALUES

_LOOKS = ("highlights", "shadows", "contrast", "structure", "skew", "red", "blue")
SHAPES = {
    "features": (1, -1),
    "texture": (1, TEXTURE_VALUES + len(_LOOKS)),
    "grain": (1, GRAIN_VALUES),
    "colours": (1, COLOUR_VALUES),
    "layout": (1, 2 * GRID**2),
    "region": (GRID**2, TEXTURE_VALUES),
}
"""For each description of a picture, its number of places and of values in each. The network sets the -1."""


class Description(NamedTuple):
    """A description of a picture holds the same values for each of some places in it."""

    values: Floats
    """[places, values]"""
    counted: NDArray[np.bool_]
    """[places]: False where a detected defect explains an odd look."""


def describe(survey: Survey, features: Floats, defective: NDArray[np.bool_]) -> dict[str, Description]:
    """Describe a picture in each way of `SHAPES`. `defective` marks the regions that hold a detected defect."""
    whole = np.ones(1, bool)
    texture = survey.textures.sum(0) / GRID**2
    looks = np.array([getattr(survey.measures, name) for name in _LOOKS], np.float32)
    return {
        "features": Description(features[None], whole),
        "texture": Description(np.concatenate([texture, looks])[None], whole),
        "grain": Description(survey.grain[None], whole),
        "colours": Description(survey.colours[None], whole),
        "layout": Description((survey.textures - texture)[:, :2].reshape(1, -1), whole),
        "region": Description(survey.textures, ~defective),
    }


@dataclass(frozen=True)
class Mixture:
    """Where one description of the training pictures lies: normal clusters that share one covariance.

    The covariance is kept as its main axes, and one spread for all other directions.
    """

    mean: Floats
    """[places, values]. Clusters are measured from their place's mean."""
    axes: Floats
    """[values, K], orthonormal."""
    spreads: Floats
    """[K + 1]: the standard deviation along each axis, and last that of the other directions."""
    centres: Floats
    """[clusters, values]"""

    @cached_property
    def _whitening(self) -> Floats:
        along = self.axes * (1 / self.spreads[:-1] - 1 / self.spreads[-1])
        return np.asarray(np.eye(len(self.axes)) / self.spreads[-1] + along @ self.axes.T, np.float32)

    @cached_property
    def _white_centres(self) -> Floats:
        return self.whiten(self.centres)

    def whiten(self, offsets: Floats) -> Floats:
        """Scale rows of values so that the distances between them are Mahalanobis distances."""
        return np.asarray(offsets @ self._whitening, np.float32)

    def distance(self, description: Description) -> float:
        """Return the logarithm of how far the oddest place is from its nearest cluster. About 0 is usual."""
        return self._logarithm(
            max(itertools.compress(self._squares(description), description.counted.tolist()), default=0)
        )

    def widespread_distance(self, description: Description) -> float:
        """Return the same for how far two thirds of all places are at least. A defect seldom reaches so many."""
        squares = sorted(self._squares(description))
        return self._logarithm(squares[len(squares) // 3])

    def _squares(self, description: Description) -> list[float]:
        rows = self.whiten(description.values - self.mean)
        nearest, _ = cv2.batchDistance(rows, self._white_centres, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=1)
        return list(nearest.ravel().tolist())

    def _logarithm(self, square: float) -> float:
        return math.log(square / len(self.axes) + 0.01) / 2

    def to_json(self) -> dict[str, str]:
        """Return each array as base64 of little-endian float32."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: base64.b64encode(array.astype("<f4").tobytes()).decode() for name, array in arrays.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, str], shape: tuple[int, int]) -> Self:
        """Read what `to_json` gave, for a description of this shape. Arrays that do not fit raise ValueError."""
        arrays = [np.frombuffer(base64.b64decode(stored[field.name], validate=True), "<f4") for field in fields(cls)]
        mean, axes, spreads, centres = arrays
        if not all(array.size and np.isfinite(array).all() for array in arrays) or spreads.min() <= 0:
            raise ValueError("it holds values that are missing or not numbers")
        mean = mean.reshape(shape)
        values = mean.shape[1]
        return cls(mean, axes.reshape(values, len(spreads) - 1), spreads, centres.reshape(-1, values))
