"""The rival without a network: grey, a filter, Canny's edges and Hough's circles."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class HoughParameters:
    """All that is fitted to the data. Lengths are in input pixels."""

    blur: float
    """The standard deviation of the Gaussian filter."""
    edge: float
    """Canny's upper threshold."""
    votes: int
    """That a circle needs."""
    least_radius: int
    most_radius: int
    reach: float
    """Half of a box's side, in radii of its circle."""


@dataclass(frozen=True)
class CircleFinder:
    """A detector that the runtime calls as it would a network, with one 8-bit RGB image [1, H, W, 3]."""

    parameters: HoughParameters
    class_shares: Floats
    """Of the training boxes. A circle has no class, so its score is shared out by these."""

    def __call__(self, images: NDArray[np.uint8]) -> tuple[Floats, Floats]:
        """Return boxes [1, N, 4] and scores [1, N, C]. A score rises with the share of the outline that has voted."""
        (image,) = images
        circles = self._circles(image)
        centres = circles[:, :2] + 0.5  # OpenCV counts from a pixel's centre, and a box from its corner
        radii = circles[:, 2:3]
        half = self.parameters.reach * radii
        support = np.tanh(circles[:, 3:] / (math.tau * radii))
        return np.hstack([centres - half, centres + half])[None], (support * self.class_shares)[None]

    def _circles(self, image: NDArray[np.uint8]) -> Floats:
        """Rows of x, y, radius and votes."""
        fitted = self.parameters
        grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (0, 0), fitted.blur)
        found = cv2.HoughCirclesWithAccumulator(
            grey,
            cv2.HOUGH_GRADIENT,
            dp=1,
            minDist=2 * fitted.least_radius,
            param1=fitted.edge,
            param2=fitted.votes,
            minRadius=fitted.least_radius,
            maxRadius=fitted.most_radius,
        )
        return np.asarray([] if found is None else found, np.float32).reshape(-1, 4)
