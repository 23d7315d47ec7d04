"""The regions of one mask picture, whatever they stand for."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from defectflow.data.formats.entry import Corners, LabelError, read_label

MAX_MASK_PIXELS = 2**26
MAX_REGIONS = 10_000
MAX_SHADES = 1000
WHITE = 255

_COLOUR = 1 << 24
BRIGHT = 64  # below it, values are class numbers
_NO_MASK = "it looks like a photo, not like a mask"

Shades = NDArray[Any]
"""[height, width]. A grey pixel's shade is its value, and any other's is made by `shade_of`."""


class Region(NamedTuple):
    """Pixels of one shade that touch."""

    shade: int
    corners: Corners


@dataclass(frozen=True)
class Mask:
    """What a mask picture shows."""

    size: tuple[int, int] = (0, 0)
    regions: Sequence[Region] = ()
    """Black ones are listed only if the backdrop is not black."""
    backdrop: int = 0
    """The shade of most of the border, or else black."""
    numbers: Mapping[int, int] = field(default_factory=dict)
    """Each shade's index in the palette, if the picture has one."""
    crisp: bool = True
    """Whether no photo could look like it."""
    faint: bool = False
    """Whether it is a nearly black JPEG: empty and noisy, or class numbers that compression has ruined."""
    fault: str | None = None


def shade_of(red: Any, green: Any, blue: Any) -> Any:
    """Make one number of a colour, or of arrays of them."""
    return np.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def shade_name(shade: int) -> str:
    """Name a shade by its value, or as `#rrggbb`."""
    return f"#{shade - _COLOUR:06x}" if shade >= _COLOUR else str(shade)


def boxes_around(marked: NDArray[np.bool_]) -> list[Corners]:
    """Return the box of each region of marked pixels. Pixels that touch at a corner are one region."""
    return [corners for corners, _ in _components(marked)]


def parse_mask(root: Path, source: str) -> Mask:
    """Find the regions of a mask picture. The result depends only on its bytes."""
    try:
        with Image.open(io.BytesIO(read_label(root / source))) as picture:
            if picture.width * picture.height > MAX_MASK_PIXELS:
                raise LabelError(f"the mask is over the limit of {MAX_MASK_PIXELS:,} pixels")
            shades, numbers = _shades(picture)
            lossy = picture.format in ("JPEG", "MPO", "AVIF")
        return _analyse(shades, numbers, lossy)
    except LabelError as error:
        return Mask(fault=str(error))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return Mask(fault="the picture is damaged, or too large to decode")


def _shades(picture: Image.Image) -> tuple[Shades, dict[int, int]]:
    if picture.mode == "P":
        indices = np.asarray(picture)
        palette = np.zeros(256 * 3, np.int32)
        listed = picture.getpalette() or []
        palette[: len(listed)] = listed
        table = shade_of(*palette.reshape(-1, 3).T)
        used = [index for index, count in enumerate(picture.histogram()) if count]
        numbers = {int(table[index]): index for index in used}
        return (table[indices], numbers) if len(numbers) == len(used) else (indices, {})
    if picture.mode in ("1", "L"):
        return np.asarray(picture.convert("L")), {}
    if len(picture.getbands()) == 1:  # 16 or 32 bits, or floats
        values = np.nan_to_num(np.asarray(picture)).clip(0, 2**16 - 1)
        peak = values.max()
        is_level = peak >= 2**15 or (picture.mode == "F" and 0 < peak <= 1)
        return np.rint(values / peak * WHITE if is_level else values).astype(np.int32), {}
    red, green, blue, alpha = cv2.split(np.asarray(picture.convert("RGBA")))
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    shades = red if is_grey else shade_of(*(channel.astype(np.int32) for channel in (red, green, blue)))
    if alpha.min() < WHITE:  # painted on a transparent sheet, perhaps in black
        shades = np.where(alpha > alpha.max() // 2, np.where(shades, shades, WHITE), 0)
    return shades, {}


def _brightness(shades: Shades) -> Shades:
    if shades.max() < _COLOUR:
        return shades
    return np.asarray(np.maximum(np.maximum(shades >> 16 & WHITE, shades >> 8 & WHITE), shades & WHITE))


def _analyse(shades: Shades, numbers: dict[int, int], lossy: bool) -> Mask:
    size = (shades.shape[1], shades.shape[0])
    left, top, width, height = cv2.boundingRect((shades != 0).view(np.uint8))
    if not width:
        return Mask(size)
    drawn = shades[top : top + height, left : left + width]
    peak = int(_brightness(drawn).max())
    if lossy and peak < BRIGHT:
        return Mask(size, faint=True, crisp=False)
    crisp = True
    if lossy or (peak >= BRIGHT and _is_blurred(drawn)):
        shades, crisp = _sharpen(shades, peak)
        numbers = {}
    elif np.count_nonzero(drawn[:, 1:] != drawn[:, :-1]) > 0.4 * shades.size:
        raise LabelError(_NO_MASK)
    backdrop = _backdrop(shades)
    if backdrop:
        return Mask(size, _regions(shades, 0, 0, skip=backdrop), backdrop, numbers, crisp)
    drawn = shades[top : top + height, left : left + width]
    return Mask(size, _regions(drawn, left, top, skip=0), 0, numbers, crisp)


def _is_blurred(shades: Shades) -> bool:
    """Whether most shades are only a fringe on others, as resizing or compression leaves."""
    present = np.unique(shades[shades != 0])
    if len(present) < 3:
        return False
    if len(present) > MAX_SHADES:
        return True
    ranks = np.where(shades, np.searchsorted(present, shades) + 1, 0).astype(np.uint16)
    around = np.ones((3, 3), np.uint8)
    highest = cv2.dilate(ranks, around)
    lowest_drawn = cv2.erode(np.where(ranks, ranks, MAX_SHADES + 1).astype(np.uint16), around)
    solid = np.unique(ranks[highest == cv2.erode(ranks, around)])
    touching = np.unique(ranks[(ranks > 0) & (highest != lowest_drawn)])
    return 2 * len(np.setdiff1d(touching, solid)) > len(present)


def _sharpen(shades: Shades, peak: int) -> tuple[Shades, bool]:
    """Keep what is over half as bright as the peak, each region in one shade. Also says whether it was crisp."""
    brightness = _brightness(shades)
    dark = np.count_nonzero(brightness <= 0.15 * peak)
    bright = np.count_nonzero(brightness >= 0.85 * peak)
    if dark < 0.5 * shades.size and dark + bright < 0.8 * shades.size:
        raise LabelError(_NO_MASK)
    crisp = bool(shades.size - dark - bright <= bright)
    if shades.max() < _COLOUR:
        return (brightness > peak / 2) * np.uint8(WHITE), crisp
    sharp = np.zeros_like(shades)
    for (x0, y0, x1, y1), inside in _components(brightness > min(peak / 2, 100)):
        window = np.s_[int(y0) : int(y1), int(x0) : int(x1)]
        pixels = shades[window][inside]
        channels = np.array([np.where(pixels < _COLOUR, pixels, pixels >> shift & WHITE) for shift in (16, 8, 0)])
        colour = np.median(channels, axis=1)
        # Only the hue survives compression, and only roughly.
        steps = np.rint(2 * colour / max(colour.max(), 1)).astype(np.int32)
        sharp[window][inside] = shade_of(*np.minimum(128 * steps, WHITE))
    return sharp, crisp


def _backdrop(shades: Shades) -> int:
    border = np.concatenate([shades[0], shades[-1], shades[:, 0], shades[:, -1]])
    present, counts = np.unique(border, return_counts=True)
    return int(present[counts.argmax()]) if counts.max() >= 0.75 * len(border) else 0


def _regions(shades: Shades, left: int, top: int, skip: int) -> list[Region]:
    """The regions of every shade but `skip`, in a window whose corner is at `left` and `top`."""
    present = np.unique(shades[shades != skip]).tolist()
    if len(present) > MAX_SHADES:
        raise LabelError(f"the mask has over {MAX_SHADES:,} values")
    regions = []
    for shade in present:
        for x0, y0, x1, y1 in boxes_around(shades == shade):
            regions.append(Region(shade, (x0 + left, y0 + top, x1 + left, y1 + top)))
        _limit(len(regions))
    return regions


def _components(marked: NDArray[np.bool_]) -> Iterator[tuple[Corners, NDArray[np.bool_]]]:
    """The box of each region, and which pixels in that box are the region's."""
    left, top, width, height = cv2.boundingRect(marked.view(np.uint8))
    if not width:
        return
    window = marked[top : top + height, left : left + width].view(np.uint8)
    count, numbered, statistics, _ = cv2.connectedComponentsWithStats(window)
    _limit(count - 1)
    for number, (x, y, across, down, _) in enumerate(statistics.tolist()[1:], 1):
        corners = (left + x, top + y, left + x + across, top + y + down)
        yield corners, numbered[y : y + down, x : x + across] == number


def _limit(regions: int) -> None:
    if regions > MAX_REGIONS:
        raise LabelError(f"the mask has over the limit of {MAX_REGIONS:,} regions")
