"""The values that are followed for each part: how each is computed, what it means, and how far it may move."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.results.drift import SignalName
from defectflow.runtime.look import LOOK_BYTES, Looks
from defectflow.runtime.measures import GRID, Floats

NEVER = np.inf
Source = Literal["picture", "model"]
Column = NDArray[np.float64]
_NO_LOOK = np.full(LOOK_BYTES // 2, np.nan, "<f2").tobytes()
_LEAST_THRESHOLD = 0.1  # a lower one would blow up differences that mean nothing


class Leeway(NamedTuple):
    """How far a value may follow another change, for each unit of that change. So a blur is not also a new product."""

    darker: float = 0.0
    brighter: float = 0.0
    blurred: float = 0.0
    shifted: float = 0.0


class Indicator(NamedTuple):
    """One value of a part. Unless it is a share, it is a logarithm or a root, as in the frame check."""

    signal: SignalName
    least_fall: float
    least_rise: float
    """The smallest changes that count, however sure they are."""
    fall: str
    rise: str
    """The changes in words."""
    leeway: Leeway = Leeway()
    rise_leeway: Leeway | None = None
    """For a rise, if that is another than for a fall."""
    source: Source = "picture"
    """A picture's value is the same under any model of one input size."""

    def words(self, offset: float) -> str:
        return self.fall if offset < 0 else self.rise


def _layout(least: float, leeway: Leeway) -> Indicator:
    words = "the picture's content lies elsewhere in the frame"
    return Indicator("framing", least, least, words, words, leeway)


def _edge(least: float, words: str) -> Indicator:
    return Indicator("framing", NEVER, least, "", words, Leeway(darker=0.6, brighter=0.3, blurred=0.02))


def _shape(least: float, leeway: Leeway) -> Indicator:
    return Indicator("product", least, least, "another shape", "another shape", leeway)


_FOCUS = Indicator("focus", 0.45, 0.6, "more blurred", "sharper or noisier", Leeway(darker=0.4, shifted=0.3))
_LEVELS = _layout(0.12, Leeway(darker=0.1, brighter=0.1))
_DETAIL = _layout(0.12, Leeway(darker=0.15, brighter=0.4, blurred=0.12))
_TINT = Leeway(darker=0.15, brighter=0.3, shifted=0.04)
INDICATORS = {
    "brightness": Indicator("light", 0.14, 0.14, "darker", "brighter", Leeway(shifted=0.2)),
    "highlights": Indicator("light", 0.14, 0.14, "darker", "brighter", Leeway(blurred=0.06, shifted=0.05)),
    "sharpness_x": _FOCUS,
    "sharpness_y": _FOCUS,
    "outer_levels_x": _LEVELS,
    "outer_levels_y": _LEVELS,
    "inner_levels_x": _LEVELS,
    "inner_levels_y": _LEVELS,
    "outer_detail_x": _DETAIL,
    "outer_detail_y": _DETAIL,
    "inner_detail_x": _DETAIL,
    "inner_detail_y": _DETAIL,
    "black_lines": _edge(0.12, "a band of the frame is black"),
    "blank_rows": _edge(0.12, "a band of the frame shows nothing"),
    "blank_columns": _edge(0.12, "a band of the frame shows nothing"),
    "row_seam": _edge(0.5, "a new edge runs across the frame"),
    "column_seam": _edge(0.5, "a new edge runs down the frame"),
    "middle_levels_x": _shape(0.15, Leeway(0.1, 0.1, 0.02, 0.6)),
    "middle_levels_y": _shape(0.15, Leeway(0.1, 0.1, 0.02, 0.6)),
    "middle_detail_x": _shape(0.25, Leeway(0.15, 0.4, 0.1, 1.4)),
    "middle_detail_y": _shape(0.25, Leeway(0.15, 0.4, 0.1, 1.4)),
    "contrast": Indicator(
        "product", 0.25, 0.25, "less contrast", "more contrast", Leeway(0.3, 1.2, 0.6, 0.35), Leeway(0.3, shifted=0.35)
    ),
    "fineness": Indicator(
        "product",
        0.15,
        0.15,
        "a coarser surface",
        "a finer surface",
        Leeway(0.1, 0.1, 0.25, 0.1),
        Leeway(0.1, 0.1, shifted=0.1),
    ),
    "direction": Indicator("product", 0.2, 0.2, "another grain", "another grain", Leeway(0.2, 0.2, 0.15, 0.2)),
    "midtones": Indicator(
        "product", 0.15, 0.15, "fewer greys", "more greys", Leeway(0.05, 0.7, 0.2, 0.2), Leeway(0.05, 0.2, 0.1, 0.2)
    ),
    "red": Indicator("product", 0.08, 0.08, "less red", "more red", _TINT),
    "blue": Indicator("product", 0.08, 0.08, "less blue", "more blue", _TINT),
    "novelty": Indicator(
        "product", NEVER, 0.3, "", "features that the network does not know", Leeway(8, 8, 8, 8), source="model"
    ),
    "score": Indicator("scores", 0.15, 0.15, "fell", "rose", source="model"),
    "ng": Indicator("ng_share", 0.05, 0.05, "fell", "rose", source="model"),
    "error": Indicator("error_share", NEVER, 0.05, "", "rose", source="model"),
}
NAMES = list(INDICATORS)
OF_PICTURE = np.array([each.source == "picture" for each in INDICATORS.values()])
"""Marks the columns that `picture_values` gives. They come first."""


def columns(*beginnings: str) -> NDArray[np.intp]:
    """Return the columns of the indicators whose names begin in one of these ways."""
    return np.flatnonzero([name.startswith(beginnings) for name in NAMES])


def columns_of(signal: SignalName) -> NDArray[np.intp]:
    """Return the columns of a signal's indicators."""
    return np.flatnonzero([each.signal == signal for each in INDICATORS.values()])


def picture_values(looks: Looks) -> Floats:
    """Return a row for each look. All but the first two values are the same under more or less light."""
    level, deviation, *_, far_x, far_y = looks.texture.T
    values = {
        "contrast": deviation - level,
        "fineness": (far_x + far_y) / 2 - deviation,
        "direction": far_x - far_y,
    }
    for kind, regions in (("levels", looks.levels), ("detail", looks.deviations)):
        grid = regions.T.reshape(GRID, GRID, -1)
        for axis, (first, second, third, last) in (("x", grid.mean(0)), ("y", grid.mean(1))):
            values[f"outer_{kind}_{axis}"] = last - first
            values[f"inner_{kind}_{axis}"] = third - second
            values[f"middle_{kind}_{axis}"] = (second + third - first - last) / 2
    names = NAMES[: OF_PICTURE.sum()]
    return np.stack([values[name] if name in values else looks.measure(name) for name in names], axis=1)


def part_values(
    looks: Sequence[bytes | None], verdicts: NDArray[np.str_], scores: Column, thresholds: Column, novelties: Column
) -> Floats:
    """Return a row with all the indicators for each part. What was not measured is NaN.

    A top score counts as a share of the model's threshold, and only up to it: beyond, it tells of the defect alone.
    """
    packed = b"".join(look if look and len(look) == LOOK_BYTES else _NO_LOOK for look in looks)
    shares = np.minimum(scores / np.maximum(thresholds, _LEAST_THRESHOLD), 1)
    of_model = np.stack([novelties, shares, verdicts == "NG", verdicts == "ERROR"], axis=1, dtype=np.float32)
    return np.hstack([picture_values(Looks.unpack(packed)), of_model])
