"""Whether two thumbnails show the same picture, however it was turned, flipped, lit, resized or encoded."""

from enum import IntEnum
from typing import Any

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from defectflow.runtime.images import Pixels

SIDE = 64
Thumbnail = NDArray[np.uint8]
"""[SIDE, SIDE] grey, stretched to the full range."""

_NOISE = 2.5  # grey levels of local contrast that encoding and resampling can make or hide
_SOME_GRAIN = 0.3
_MUCH_GRAIN = 0.5
_INNER = np.pad(np.ones((SIDE - 6, SIDE - 6), np.uint8), 3)
_UNTIL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.005)
_INNER_OUTLINE = np.pad(np.ones((SIDE // 2 - 2,) * 2, np.uint8), 1)
_SIMILAR = 0.75  # the correlation of two outlines that are worth a closer look


class Likeness(IntEnum):
    """How closely two thumbnails agree."""

    NONE = 0
    RETAKE = 1
    """The same surface once aligned: another exposure, or a copy turned by an odd angle."""
    COPY = 2
    """The same as it lies, up to quarter turns and flips."""
    CLOSE = 3
    """A copy that differs by no more than resizing, encoding or a change of brightness makes it."""
    TWIN = 4
    """A copy that differs by no more than rounding."""


def digest_of(image: Pixels) -> str:
    """Return the digest by which identical images are known, whatever their files' format or metadata."""
    return xxhash.xxh3_128_hexdigest(image.data, seed=image.shape[1])[:24]


def thumbnail(image: Pixels) -> Thumbnail:
    """Reduce an image to the small grey picture by which its copies are found."""
    grey: Pixels = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32 if image.itemsize > 1 else np.uint8)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.normalize(small, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), np.uint8)


def detail(image: NDArray[Any], fine: float, coarse: float) -> NDArray[Any]:
    """Extract the structure between two blur radii, with faint texture made as loud as strong edges."""

    def blur(levels: NDArray[Any], radius: float) -> NDArray[Any]:
        return cv2.GaussianBlur(levels, (2 * round(2 * radius) + 1,) * 2, radius)

    levels = image.astype(np.float32)
    band = blur(levels, fine) - blur(levels, coarse)
    return np.asarray(band / np.sqrt(blur(band * band, coarse) + _NOISE**2))


def outline(image: Thumbnail) -> NDArray[Any]:
    """Extract a thumbnail's coarse structure, at half its size."""
    return detail(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 0.7, 2.5)


def compare(first: Thumbnail, second: Thumbnail, degrees: float, flipped: bool) -> Likeness:
    """Tell how alike two thumbnails are.

    `second` is about `first` turned anticlockwise by `degrees`, and then turned upside down if `flipped`.
    """
    second = second[::-1] if flipped else second
    quarters = round(degrees / 90)
    tilt = degrees - 90 * quarters
    second = np.ascontiguousarray(np.rot90(second, -quarters))
    tilted = abs(tilt) >= 2
    grain = max(_grain(first), _grain(second))
    # How far one spot may differ: resampling blurs edges, and grain is lost where highlights are blown.
    slack = 1.2 if tilted else 0.5 if grain > _SOME_GRAIN else 0.05
    outlines = outline(first), outline(second)
    if not tilted and cv2.computeECC(*outlines) > _SIMILAR:
        mean, agree = _difference(first, second, _INNER > 0, slack)
        if agree and (grain > _SOME_GRAIN or mean < 0.006):
            return Likeness.TWIN if mean < 0.001 else Likeness.CLOSE if mean < 0.008 else Likeness.COPY
    if not tilted and grain < _MUCH_GRAIN:
        return Likeness.NONE
    warp = _alignment(first, second, outlines, tilt)
    if warp is None:
        return Likeness.NONE

    shared = np.logical_and(cv2.warpAffine(_INNER, warp, (SIDE, SIDE), flags=cv2.WARP_INVERSE_MAP), _INNER)
    centre = np.full(2, (SIDE - 1) / 2)
    only_turned = abs(warp[0, 1] - warp[1, 0]) > 0.05 and np.abs(warp @ [*centre, 1] - centre).max() < 0.5
    if shared.mean() < 0.5 or not (only_turned or grain >= _MUCH_GRAIN):
        return Likeness.NONE
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    aligned = cv2.warpAffine(second, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return Likeness.RETAKE if _difference(first, aligned, shared, slack)[1] else Likeness.NONE


def _alignment(first: Thumbnail, second: Thumbnail, outlines: tuple[Any, Any], tilt: float) -> NDArray[Any] | None:
    """The affine map from `first` to `second`. The outlines turn most pairs away, at a quarter of the cost."""
    warp: Any = cv2.getRotationMatrix2D(((SIDE / 2 - 1) / 2,) * 2, tilt, 1).astype(np.float32)
    try:
        fit, warp = cv2.findTransformECC(*outlines, warp, cv2.MOTION_AFFINE, _UNTIL, _INNER_OUTLINE, 1)
        if fit < _SIMILAR:
            return None
        warp[:, 2] = 2 * warp[:, 2] + (1 - warp[:, :2].sum(1)) / 2
        return cv2.findTransformECC(detail(first, 1, 3), detail(second, 1, 3), warp, cv2.MOTION_AFFINE, _UNTIL)[1]
    except cv2.error:  # raised when the images do not converge
        return None


def _grain(image: Thumbnail) -> float:
    """The share of the image that has faint texture, being neither flat nor a strong edge."""
    contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    return np.count_nonzero((contrast >= 4) & (contrast <= 80)) / SIDE**2


def _difference(
    first: NDArray[Any], second: NDArray[Any], shared: NDArray[np.bool_], slack: float
) -> tuple[float, bool]:
    """The mean squared difference in detail, and whether the images agree overall and in every spot."""
    first, second = _in_same_light(first, second, shared)
    a, b = (detail(image, 0.6, 2) * shared for image in (first, np.where(shared, second, first)))
    squares = (a - b) ** 2
    mean = float(squares.sum() / shared.sum())
    overall = squares.sum() < 0.2 * (a * a + b * b).sum()
    # Noise is spread evenly. Another part on the same fixture, or a defect, differs in one place.
    everywhere = cv2.blur(squares, (3, 3)).max() < min(2.5, slack + 16 * mean)
    return mean, bool(overall and everywhere)


def _in_same_light(
    first: NDArray[Any], second: NDArray[Any], shared: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the less clipped image the other's histogram, and with it the other's blown highlights."""
    (source, counts), (target, wanted) = sorted(
        ((image, np.bincount(image[shared], minlength=256)) for image in (first, second)),
        key=lambda pair: pair[1].max(),
    )
    levels = np.searchsorted(wanted.cumsum(), counts.cumsum() - counts / 2).astype(np.uint8)
    return levels[source], target
