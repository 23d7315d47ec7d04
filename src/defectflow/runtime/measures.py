"""What the frame check measures in a picture's pixels: exposure, sharpness, blank regions, seams and colour."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .images import Pixels
from .spectrum import SIDE, spectrum

Grey = NDArray[Any]
Floats = NDArray[np.float32]

GRID = 4
"""Texture is measured in this many regions along each side."""
_DISTANCES = (1, 3, 8)  # between the pixels that are compared
TEXTURE_VALUES = 2 + 2 * len(_DISTANCES)
_BORDER = 8  # pixels that are not measured, where a shifted or rectified picture has its fill
_MIN_SIDE = 64  # pixels, so that each region is larger than the longest distance
_CELLS = 12  # along each side, in the search for blank places
_FLAT = 0.05  # levels; a mean step between pixels under this shows nothing, not even the sensor's noise
_BLACK = 2
_WHITE = 250
_NEARLY_WHITE = 235  # a place this bright may be smooth because it is overexposed
_TAIL = 0.002  # the share of the pixels that are darker than the shadows, or brighter than the highlights
_ROUNDING = 1 / 8  # the mean square that rounding to whole levels gives a bend
_EDGE = 2  # pixels, over which resizing may spread a sharp edge
_ENOUGH = 20_000  # pixels; in a larger picture, most measures are taken on a sample of the rows
_SPARSEST = 11
_FEWEST_ROWS = 40
_SPECTRUM_PIXELS = SIDE**2
COLOUR_VALUES = 7
_COLOUR_SAMPLE = (32, 32)  # pixels
_OPPONENTS = np.array([[1, -1, 0], [0, -1, 1], [0, 1, 0]], np.float32)  # red over green, blue over green, and green
_GREY = 4  # the variance under which a colour means nothing


class Measures(NamedTuple):
    """Numbers that describe a whole picture. To even them out, ratios are logarithms and shares are roots."""

    brightness: float
    highlights: float
    shadows: float
    contrast: float
    clipped: float
    """The share of white pixels."""
    midtones: float
    """The share of pixels in the middle half between shadows and highlights."""
    skew: float
    """Of the levels. A negative has the opposite."""
    structure: float
    """The share of the contrast that is left in averaged blocks: 0 in a flat picture, and about 1/8 in noise."""
    sharpness_x: float
    """How much the levels bend from one pixel to the next, against their steps over a longer distance."""
    sharpness_y: float
    detail: float
    """The same for blocks of pixels, in which a sensor's noise cannot pass for sharpness."""
    blank: float
    """The share of the picture that is flat."""
    smoothest: float
    """The detail in the smoothest places, against that in the usual one."""
    blank_rows: float
    """The share of the rows that are flat, or that repeat their neighbour."""
    blank_columns: float
    repeated: float
    """The share of the rows or columns that repeat their neighbour, weighed by the detail along them."""
    stuck: float
    """The same for the longest run of such lines, which chance does not give."""
    black_lines: float
    """The share of the rows that are black from end to end, or of the columns if that is more."""
    cut: float
    """The share of the picture that is black from one edge on, weighed by the detail at which that ends."""
    row_seam: float
    """How far the sharpest line across the whole picture stands out from the lines near it."""
    column_seam: float
    echo: float
    """How well the picture's detail matches a shifted copy of it."""
    red: float
    """Over green, as is `blue`."""
    blue: float
    warmth: float
    """The skew of the colours from blue to red. Swapped channels have the opposite."""


class Survey(NamedTuple):
    """A survey holds all that is measured in a picture's pixels."""

    measures: Measures
    textures: Floats
    """[regions, TEXTURE_VALUES]: logarithms of the mean, the deviation, and the steps across and down by distance."""
    grain: Floats
    """The power of the picture's frequencies, by direction and fineness."""
    colours: Floats
    """[COLOUR_VALUES]: the mean colour, and how the colours vary around it."""


class _Lines(NamedTuple):
    """For each row of a picture, or each column, its mean level and its mean steps along it and to its neighbour."""

    levels: NDArray[Any]
    along: NDArray[Any]
    between: NDArray[Any]

    def blank(self) -> float:
        return _share_under(np.minimum(self.along, self.between), _FLAT)

    def repeated(self) -> float:
        return float(np.log1p(self.along[self.between < _FLAT]).sum()) / len(self.along)

    def stuck(self) -> float:
        is_new = self.between >= _FLAT
        return float(np.bincount(is_new.cumsum(), np.log1p(self.along) * ~is_new).max()) / len(self.along)

    def cut(self) -> float:
        cuts = []
        for direction in (1, -1):
            black = int((self.levels[::direction] >= _BLACK).argmax())
            detail = self.along[::direction][min(black + _EDGE, len(self.along) - 1)]
            cuts.append(black / len(self.levels) * math.log1p(detail))
        return max(cuts)

    def seam(self) -> float:
        near = np.maximum(self.between[: -2 * _EDGE], self.between[2 * _EDGE :])
        return math.log(((self.between[_EDGE:-_EDGE] + 1) / (near + 1)).max())


def survey(image: Pixels) -> Survey:
    """Measure an 8-bit RGB picture at the network's input size."""
    inner = _without_border(image)
    grey = cv2.cvtColor(inner, cv2.COLOR_RGB2GRAY)
    every = min(grey.size // _ENOUGH, len(grey) // _FEWEST_ROWS, _SPARSEST) | 1  # odd, to meet all rows of JPEG blocks
    colours = _colours(inner)
    counts = cv2.calcHist([grey[::every]], [0], None, [256], [0, 256]).ravel().astype(np.float64)
    shares = counts / counts.sum()
    shadows, highlights = np.searchsorted(shares.cumsum(), (_TAIL, 1 - _TAIL)).tolist()
    quarter = (highlights - shadows) // 4
    moments = _moments(grey, every)
    mean, square, *_, far_x, far_y = (moments.sum(0) / GRID**2).tolist()
    pyramid = _pyramid(grey)
    blocks = pyramid[2]
    frequencies = spectrum(next((level for level in pyramid[::-1] if level.size >= _SPECTRUM_PIXELS), grey))
    across = cv2.absdiff(grey[1:, 1:], grey[1:, :-1])
    down = cv2.absdiff(grey[1:, 1:], grey[:-1, 1:])
    rows = _Lines(levels=_means(grey, axis=1)[1:], along=_means(across, axis=1), between=_means(down, axis=1))
    columns = _Lines(levels=_means(grey, axis=0)[1:], along=_means(down, axis=0), between=_means(across, axis=0))
    cells = _cell_means(cv2.max(across[::every], down[::every]))
    measures = Measures(
        brightness=math.log1p(mean),
        highlights=math.log1p(highlights),
        shadows=math.log(shadows + 16),
        contrast=math.log1p(highlights - shadows),
        clipped=math.sqrt(shares[_WHITE:].sum()),
        midtones=math.sqrt(shares[shadows + quarter + 1 : highlights - quarter].sum()),
        skew=_skew(shares),
        structure=_structure(pyramid[3], square - mean**2),
        sharpness_x=_sharpness(_bends_across(grey[::every]), far_x),
        sharpness_y=_sharpness(_bends_down(grey, every), far_y),
        detail=_sharpness(_bends_down(blocks) + _bends_across(blocks), far_x + far_y),
        blank=_share_under(cells, _FLAT),
        smoothest=_smoothest(cells[_cell_means(grey[1::every, 1:]) < _NEARLY_WHITE]),
        blank_rows=rows.blank(),
        blank_columns=columns.blank(),
        repeated=max(rows.repeated(), columns.repeated()),
        stuck=max(rows.stuck(), columns.stuck()),
        black_lines=max(_share_under(lines.levels, _BLACK) for lines in (rows, columns)),
        cut=max(rows.cut(), columns.cut()),
        row_seam=rows.seam(),
        column_seam=columns.seam(),
        echo=frequencies.echo,
        red=float(colours[0]),
        blue=float(colours[1]),
        warmth=float(colours[-1]),
    )
    return Survey(measures, _textures(moments), frequencies.grain, colours)


def regions_touched(boxes: Floats, width: int, height: int) -> NDArray[np.bool_]:
    """Return, for each region of a picture of this size, whether one of the boxes [n, 4] reaches into it."""
    touched = np.zeros((GRID, GRID), bool)
    for x0, y0, x1, y1 in (boxes * GRID / (width, height, width, height)).tolist():
        touched[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)] = True
    return touched.ravel()


def _without_border(image: Pixels) -> Pixels:
    if min(image.shape[:2]) < _MIN_SIDE:
        image = cv2.resize(image, np.maximum(image.shape[1::-1], _MIN_SIDE).tolist())
    return image[_BORDER:-_BORDER, _BORDER:-_BORDER]


def _moments(grey: Grey, every: int) -> NDArray[np.float64]:
    """Return each region's mean, its mean square, and the mean squares of its steps across and down by distance."""
    height, width = (length - max(_DISTANCES) for length in grey.shape)
    height -= height % (GRID * every)
    width -= width % GRID
    sample = grey[:height:every, :width]
    planes = [sample]
    for step in _DISTANCES:
        planes.append(cv2.absdiff(sample, grey[:height:every, step : width + step]))
        planes.append(cv2.absdiff(sample, grey[step : height + step : every, :width]))
    runs = np.array(planes, np.float32).reshape(len(planes), -1, width // GRID)  # each is a region's row
    sums = np.empty((1 + len(planes), runs.shape[1]), np.float32)
    np.einsum("rx->r", runs[0], out=sums[0])
    np.einsum("prx,prx->pr", runs, runs, out=sums[1:])
    by_region = np.ones(len(sample) // GRID) @ sums.reshape(len(sums), GRID, -1, GRID)
    return np.asarray(by_region.reshape(len(sums), -1).T / (sample.size / GRID**2))


def _textures(moments: NDArray[np.float64]) -> Floats:
    """Take logarithms, each with a floor under which a difference means nothing."""
    squares = moments + 0.2
    squares[:, 0] = (moments[:, 0] + 4) ** 2
    squares[:, 1] = (np.sqrt(np.abs(moments[:, 1] - moments[:, 0] ** 2)) + 0.5) ** 2
    return np.asarray(np.log(squares, dtype=np.float32) / 2)


def _pyramid(grey: Grey) -> list[Grey]:
    """Return the picture and its halvings: at least three, and more while they are large enough for a spectrum."""
    levels = [grey]
    while len(levels) < 4 or (levels[-1].size >= 4 * _SPECTRUM_PIXELS and min(levels[-1].shape) > 1):
        rows, columns = (length // 2 for length in levels[-1].shape)
        levels.append(cv2.resize(levels[-1][: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA))
    return levels


def _colours(image: Pixels) -> Floats:
    """Return red and blue over green, the ratio of their spreads, three correlations, and the skew from blue to red."""
    pixels = cv2.resize(image, _COLOUR_SAMPLE, interpolation=cv2.INTER_NEAREST)
    if pixels[..., 0].tobytes() == pixels[..., 1].tobytes() == pixels[..., 2].tobytes():
        return np.zeros(COLOUR_VALUES, np.float32)
    mean = cv2.mean(pixels)[:3]
    red, green, blue = (level + 8 for level in mean)
    offsets = _OPPONENTS @ (pixels.reshape(-1, 3).T - np.array(mean, np.float32)[:, None])
    warmth = offsets[0] - offsets[1]
    covariance = (offsets @ offsets.T / len(warmth)).tolist()
    spreads = [math.sqrt(covariance[axis][axis] + _GREY) for axis in range(3)]
    correlations = [covariance[a][b] / (spreads[a] * spreads[b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    skew = (warmth * warmth) @ warmth / len(warmth) / (warmth @ warmth / len(warmth) + 2 * _GREY) ** 1.5
    ratios = [math.log(ratio) for ratio in (red / green, blue / green, spreads[0] / spreads[1])]
    return np.array([*ratios, *correlations, math.asinh(skew)], np.float32)


def _bends_down(grey: Grey, every: int = 1) -> float:
    return _bends(grey[:-2:every], grey[1:-1:every], grey[2::every])


def _bends_across(grey: Grey) -> float:
    return _bends(grey[:, :-2], grey[:, 1:-1], grey[:, 2:])


def _bends(before: Grey, middle: Grey, after: Grey) -> float:
    """Return the mean square by which pixels differ from the mean of their two neighbours, by Apollonius's theorem."""
    steps = cv2.norm(before, middle, cv2.NORM_L2SQR) + cv2.norm(middle, after, cv2.NORM_L2SQR)
    return (steps / 2 - cv2.norm(before, after, cv2.NORM_L2SQR) / 4) / middle.size


def _sharpness(bends: float, steps: float) -> float:
    return math.log((max(bends - _ROUNDING, 0) + 0.02) / (steps + 1)) / 2


def _structure(blocks: Grey, variance: float) -> float:
    deviation = round(float(cv2.meanStdDev(blocks)[1].item()), 3)  # exactly 0 for a flat picture
    return min(deviation / math.sqrt(max(variance, _ROUNDING)), 1.0)


def _means(steps: Grey, axis: int) -> NDArray[Any]:
    return np.asarray(cv2.reduce(steps, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() / steps.shape[axis])


def _cell_means(values: Grey) -> NDArray[Any]:
    ys, xs = (np.arange(_CELLS + 1) * length // _CELLS for length in values.shape)
    corners = cv2.integral(values, sdepth=cv2.CV_64F).take(ys, 0).take(xs, 1)
    bands = corners[1:] - corners[:-1]
    return np.asarray((bands[:, 1:] - bands[:, :-1]) / ((ys[1:] - ys[:-1])[:, None] * (xs[1:] - xs[:-1])))


def _share_under(values: NDArray[Any], limit: float) -> float:
    return math.sqrt(np.count_nonzero(values < limit) / values.size)


def _smoothest(cell_steps: NDArray[Any]) -> float:
    if not len(cell_steps):
        return 0.0
    ordered = np.sort(cell_steps) + 0.5
    return math.log(ordered[len(ordered) // 50] / ordered[len(ordered) // 2])


def _skew(shares: NDArray[np.float64]) -> float:
    levels = np.arange(len(shares))
    offsets = levels - shares @ levels
    weighted = shares * offsets**2
    return math.asinh(weighted @ offsets / (weighted.sum() + 1) ** 1.5)
