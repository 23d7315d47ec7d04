"""Changed copies of a frame, for fitting the frame check: what a sound line does to it, and what a failing one does."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.runtime.images import Pixels, read_image

_LIGHTS = ((0.8, 0.85), (0.9, 1.15))
_SHIFT = 5  # pixels of the camera
_TURN = 1  # degrees
_ZOOM = 0.02
_NOISE = 2  # levels
_OFTEN = 0.3  # the share of everyday frames that are turned, and of those that are noisier
_FILLS = (cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_WRAP, cv2.BORDER_REFLECT)
_MIN_STRIP = 8  # pixels


class Degradation(NamedTuple):
    """A degradation is one way in which a picture gets worse, at one strength."""

    change: Callable[[Pixels, float], Pixels]
    strength: float

    def apply(self, image: Pixels) -> Pixels:
        """Return a degraded copy of an 8-bit RGB image."""
        return self.change(image, self.strength)


def _lit(image: Pixels, gain: float) -> Pixels:
    return cv2.convertScaleAbs(image, alpha=gain)


def _hazy(image: Pixels, share: float) -> Pixels:
    return cv2.convertScaleAbs(image, alpha=1 - share, beta=share * 160)


def _blurred(image: Pixels, sigma: float) -> Pixels:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _noisy(image: Pixels, sigma: float) -> Pixels:
    noise = np.random.default_rng(int(image[::16, ::16].sum())).standard_normal(image.shape[:2], np.float32)
    levels = cv2.cvtColor((sigma * noise).round().astype(np.int16).view(np.uint16), cv2.COLOR_GRAY2RGB)
    return cv2.add(image, levels.view(np.int16), dtype=cv2.CV_8U)


def _compressed(image: Pixels, quality: float) -> Pixels:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, round(quality)])
    return read_image(jpeg.tobytes())


def _tinted(image: Pixels, share: float) -> Pixels:
    """Make half of all images warmer, and the others colder. A grey camera has no tint."""
    if np.array_equal(image[::8, ::8, 0], image[::8, ::8, 2]):
        return image
    shift = share if image[::16, ::16].sum() % 2 else -share
    return cv2.transform(image, np.diag([1 + shift, 1, 1 - shift]))


_STRENGTHS = (
    (_lit, (0.7, 0.55, 0.4)),
    (_lit, (1.3, 1.6)),
    (_hazy, (0.15, 0.3)),
    (_blurred, (0.6, 1)),
    (_noisy, (4, 10)),
    (_compressed, (80,)),
    (_tinted, (0.1,)),
)
LADDERS = [[Degradation(change, strength) for strength in strengths] for change, strengths in _STRENGTHS]
"""Each kind of degradation in steps, mildest first. No limit is widened beyond the last."""


def everyday(image: Pixels, scale: float, random: np.random.Generator) -> list[Pixels]:
    """Return the frame on two other days: slightly moved, and once in dimmer light, once in about the usual.

    `scale` is its pixels for one of the camera's.
    """
    return [_on_another_day(image, scale, random.uniform(*light), random) for light in _LIGHTS]


def _on_another_day(image: Pixels, scale: float, light: float, random: np.random.Generator) -> Pixels:
    reach = max(1, round(_SHIFT * scale))
    size = image.shape[1::-1]
    move: NDArray[Any] = np.eye(2, 3)
    if random.random() < _OFTEN:
        move = cv2.getRotationMatrix2D(np.divide(size, 2).tolist(), random.uniform(-_TURN, _TURN), 1 + _ZOOM)
    move[:, 2] += random.integers(-reach, reach + 1, 2)
    moved = cv2.warpAffine(image, move, size, borderMode=_FILLS[random.integers(len(_FILLS))])
    lit = _lit(moved, light)
    return _noisy(lit, random.uniform(0, _NOISE)) if random.random() < _OFTEN else lit


def mended(image: Pixels, boxes: NDArray[Any]) -> Pixels:
    """Return the frame as a good part might look: each box is covered with the mirrored surface beside it."""
    image = image.copy()
    height, width = image.shape[:2]
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0, [width, height] * 2).astype(int)
    corners = corners[(corners[:, 2:] > corners[:, :2]).all(1)]
    marked = np.zeros((height, width), bool)
    for x0, y0, x1, y1 in corners:
        marked[y0:y1, x0:x1] = True
    for box in corners.tolist():
        side = max(_sides(image, marked, box), key=_Side.free_rows)
        if side.free_rows() >= _MIN_STRIP:
            side.cover()
    return image


class _Side(NamedTuple):
    """A box in views of an image and of its defects' mask, all turned so that one of its sides is on top."""

    image: Pixels
    marked: NDArray[np.bool_]
    rows: slice
    columns: slice

    def free_rows(self) -> int:
        """Count the rows above the box that hold no defect."""
        taken = np.flatnonzero(self.marked[: self.rows.start, self.columns].any(1))
        return int(self.rows.start - 1 - taken.max(initial=-1))

    def cover(self) -> None:
        """Mirror those rows into the box, as often as it takes."""
        depth = self.free_rows()
        strip = self.image[self.rows.start - depth : self.rows.start, self.columns]
        below = (0, self.rows.stop - self.rows.start)
        self.image[self.rows, self.columns] = np.pad(strip, (below, (0, 0), (0, 0)), "symmetric")[depth:]
        self.marked[self.rows, self.columns] = False


def _sides(image: Pixels, marked: NDArray[np.bool_], box: list[int]) -> Iterator[_Side]:
    for _ in range(4):
        x0, y0, x1, y1 = box
        yield _Side(image, marked, slice(y0, y1), slice(x0, x1))
        box = [y0, image.shape[1] - x1, y1, image.shape[1] - x0]
        image = np.rot90(image)
        marked = np.rot90(marked)
