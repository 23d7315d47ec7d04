"""The frame check: whether a picture is like those that the model learned from, and if not, how."""

import base64
import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from .card import ModelError
from .likeness import GRID, Floats, Gaussian, whole
from .measures import Measures

_FAR_OFF = 2.5  # times a limit of size or shape, beyond which a frame is not even decoded
_NOISE = 0.2  # the structure under which a picture is flat or noise


class Causes(NamedTuple):
    """What it means if a measure is under or over its limits. It has no limit on a side without a cause."""

    low: str | None = None
    high: str | None = None


_DARK = "the frame is too dark"
_BRIGHT = "the frame is too bright"
_BLURRED = "the frame is blurred"
_NOISY = "the frame is noisy, or its detail is too fine"
_TINTED = "the frame's colours are off"
_TORN = "a seam runs across the frame, as if it were torn or partly covered"
CAUSES = {  # the first that applies is reported
    "highlights": Causes(low=_DARK),
    "brightness": Causes(_DARK, _BRIGHT),
    "clipped": Causes(high=_BRIGHT),
    "contrast": Causes(low="the frame has too little contrast"),
    "structure": Causes(low="the frame shows mostly noise"),
    "sharpness_x": Causes(_BLURRED, _NOISY),
    "sharpness_y": Causes(_BLURRED, _NOISY),
    "detail": Causes(_BLURRED, _NOISY),
    "blank": Causes(high="part of the frame is blank"),
    "blank_rows": Causes(high="rows of the frame are blank or repeated"),
    "blank_columns": Causes(high="columns of the frame are blank or repeated"),
    "shadows": Causes(high="the frame is washed out"),
    "row_seam": Causes(high=_TORN),
    "column_seam": Causes(high=_TORN),
    "red": Causes(_TINTED, _TINTED),
    "blue": Causes(_TINTED, _TINTED),
    "picture": Causes(high="the frame does not look like the product that the model learned"),
    "region": Causes(high="part of the frame does not look like the product that the model learned"),
}


class Limits(NamedTuple):
    """The range in which a value is accepted."""

    low: float = -math.inf
    high: float = math.inf

    def hold(self, value: float, slack: float = 1) -> bool:
        """Return whether `value` is within the range, once that is widened by the factor `slack`."""
        return self.low / slack <= value <= self.high * slack


@dataclass(frozen=True)
class FrameCheck:
    """The limits that a model holds each frame to. Each method returns a fault in words, or None."""

    side: Limits
    """Of the longer side, in pixels."""
    aspect: Limits
    """Of width over height."""
    limits: dict[str, Limits]
    """For each name in `CAUSES`."""
    picture: Gaussian
    region: Gaussian

    def size_fault(self, width: int, height: int, slack: float = 1) -> str | None:
        """Check a frame's size and shape."""
        if not self.side.hold(max(width, height), slack):
            wanted = f"a longer side of {self.side.low:,.0f} to {self.side.high:,.0f}"
        elif not self.aspect.hold(width / max(height, 1), slack):
            wanted = f"a width of {self.aspect.low:.2f} to {self.aspect.high:.2f} times the height"
        else:
            return None
        return f"the frame has {width:,} × {height:,} pixels, but the model takes {wanted}"

    def refusal(self, width: int, height: int) -> str | None:
        """Check whether a frame's size is so far off that no defect could be recognised in it."""
        return self.size_fault(width, height, _FAR_OFF)

    def emptiness(self, measures: Measures) -> str | None:
        """Check whether a picture is flat or pure noise, where the product is not. A detection in it means nothing."""
        if measures.structure >= _NOISE or not (fault := self._first_fault(measures._asdict())):
            return None
        return fault if measures.structure < self.limits["structure"].low or not measures.structure else None

    def picture_fault(self, measures: Measures, regions: Floats) -> str | None:
        """Check a picture's measures, and the network's features for its regions."""
        if regions.shape != self.region.mean.shape:
            raise ModelError("The card's frame check was fitted to another network.")
        return self._first_fault(measures._asdict() | distances(self.picture, self.region, regions))

    def _first_fault(self, values: dict[str, float]) -> str | None:
        for name, causes in CAUSES.items():
            if name in values and not self.limits[name].hold(values[name]):
                return (causes.low if values[name] < self.limits[name].low else causes.high) or causes.low
        return None

    def to_json(self) -> dict[str, Any]:
        """Return the form that a card stores."""
        return {
            "side": list(self.side),
            "aspect": list(self.aspect),
            "limits": {name: [v if math.isfinite(v) else None for v in each] for name, each in self.limits.items()},
            "picture": _packed(self.picture),
            "region": _packed(self.region),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Read what `to_json` gave. Anything else raises ModelError."""
        try:
            if stored["limits"].keys() != CAUSES.keys():
                raise ValueError("its measures are not those that this program takes")
            check = cls(
                _limits(stored["side"]),
                _limits(stored["aspect"]),
                {name: _limits(stored["limits"][name], causes) for name, causes in CAUSES.items()},
                _unpacked(stored["picture"], places=1),
                _unpacked(stored["region"], places=GRID**2),
            )
            if len(check.picture.axes) != len(check.region.axes):
                raise ValueError("its parts describe different networks")
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"The card's frame check is damaged ({type(error).__name__}: {error}).") from error
        return check


def distances(picture: Gaussian, region: Gaussian, regions: Floats) -> dict[str, float]:
    """Return how unlike training a picture is as a whole, and in its oddest region."""
    return {"picture": float(picture.distances(whole(regions))[0]), "region": float(region.distances(regions).max())}


def _limits(stored: list[Any], causes: Causes | None = None) -> Limits:
    sides = []
    for value, cause, unlimited in zip(stored, causes or (True, True), Limits(), strict=True):
        if cause and not math.isfinite(value):
            raise ValueError("a limit is not a number")
        sides.append(float(value) if cause else unlimited)
    if sides[0] > sides[1]:
        raise ValueError("a lower limit is above its upper one")
    return Limits(*sides)


def _packed(gaussian: Gaussian) -> dict[str, str]:
    arrays = {field.name: getattr(gaussian, field.name) for field in fields(gaussian)}
    return {name: base64.b64encode(array.astype("<f4").tobytes()).decode() for name, array in arrays.items()}


def _unpacked(stored: dict[str, str], places: int) -> Gaussian:
    mean, axes, spreads = (
        np.frombuffer(base64.b64decode(stored[field.name], validate=True), "<f4") for field in fields(Gaussian)
    )
    if not (len(mean) and np.isfinite(np.concatenate([mean, axes, spreads])).all() and spreads.min() > 0):
        raise ValueError("its features are not all numbers")
    mean = mean.reshape(places, -1)
    return Gaussian(mean, axes.reshape(mean.shape[1], len(spreads) - 1), spreads)
