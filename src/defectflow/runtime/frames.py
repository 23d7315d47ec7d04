"""The frame check: whether a picture is like those that the model learned from, and if not, how."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .card import JsonObject, ModelError
from .likeness import SHAPES, Description, Mixture
from .measures import Measures

_FAR_OFF = 2.5  # times a limit of size or shape, beyond which a frame is not even decoded
_NOISE = 0.3  # the structure under which a picture is nothing but noise


class Causes(NamedTuple):
    """What it means if a measure is under or over its limits. It has no limit on a side without a cause."""

    low: str | None = None
    high: str | None = None


_DARK = "the frame is too dark"
_BRIGHT = "the frame is too bright"
_BLURRED = "the frame is blurred"
_NOISY = "the frame is noisy, or its detail is too fine"
_TINTED = "the frame's colours are off"
_UNBALANCED = "the frame's light and dark areas are out of proportion"
_TORN = "a seam runs across the frame, as if it were torn or partly covered"
CAUSES = {  # the first that applies is reported
    "highlights": Causes(low=_DARK),
    "brightness": Causes(_DARK, _BRIGHT),
    "clipped": Causes(high=_BRIGHT),
    "contrast": Causes(low="the frame has too little contrast"),
    "structure": Causes(low="the frame shows mostly noise"),
    "sharpness_x": Causes(_BLURRED, _NOISY),
    "sharpness_y": Causes(_BLURRED, _NOISY),
    "detail": Causes(low=_BLURRED),
    "black_lines": Causes(high="part of the frame is black"),
    "cut": Causes(high="part of the frame is black"),
    "blank": Causes(high="part of the frame is blank"),
    "blank_rows": Causes(high="rows of the frame are blank or repeated"),
    "blank_columns": Causes(high="columns of the frame are blank or repeated"),
    "repeated": Causes(high="lines of the frame are repeated"),
    "stuck": Causes(high="lines of the frame are repeated"),
    "shadows": Causes(high="the frame is washed out"),
    "row_seam": Causes(high=_TORN),
    "column_seam": Causes(high=_TORN),
    "echo": Causes(high="the frame shows the same thing twice, as if it were exposed twice or partly repeated"),
    "smoothest": Causes(low="part of the frame is smeared or covered"),
    "midtones": Causes(high="too much of the frame is grey"),
    "skew": Causes(_UNBALANCED, _UNBALANCED),
    "red": Causes(_TINTED, _TINTED),
    "blue": Causes(_TINTED, _TINTED),
    "warmth": Causes(_TINTED, _TINTED),
    "colours": Causes(high=_TINTED),
    "features": Causes(high="the frame does not look like the product that the model learned"),
    "texture": Causes(high="the frame's light, focus or texture is unlike what the model learned"),
    "grain": Causes(high="the frame is sheared, striped or of another grain than the product"),
    "layout": Causes(high="the frame is laid out unlike those that the model learned"),
    "region": Causes(high="part of the frame is covered, smeared or unlike the product"),
}


_GROSS = 0.25  # how far past its limit a measure is grossly off
_NEVER_THE_PART = {"highlights", "black_lines", "cut", "blank_rows", "blank_columns"}
_LIGHT_AND_FOCUS = {"brightness", "clipped", "contrast", "structure", "sharpness_x", "sharpness_y", "detail"}
_WITH_GROSS = 1 / 3  # of the regions' limit, where one of those is grossly off, as a stark defect can also make it


class Limits(NamedTuple):
    """The range in which a value is accepted."""

    low: float = -math.inf
    high: float = math.inf

    def hold(self, value: float, slack: float = 1) -> bool:
        """Return whether `value` is within the range, once that is widened by the factor `slack`."""
        return self.low / slack <= value <= self.high * slack

    def excess(self, value: float) -> float:
        """Return how far `value` is outside the range. Inside it, that is negative."""
        return max(self.low - value, value - self.high)


@dataclass(frozen=True)
class FrameCheck:
    """The limits that a model holds each frame to. Each method returns a fault in words, or None."""

    side: Limits
    """Of the longer side, in pixels."""
    aspect: Limits
    """Of width over height."""
    limits: dict[str, Limits]
    """For each name in `CAUSES`."""
    mixtures: dict[str, Mixture]
    """For each description in `SHAPES`."""

    @property
    def features(self) -> int:
        """How many features it expects from the network."""
        return len(self.mixtures["features"].axes)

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
        is_noise = measures.structure < min(_NOISE, self.limits["structure"].low)
        return self._first_fault(measures._asdict()) if is_noise or not measures.structure else None

    def is_camera_failure(self, measures: Measures, descriptions: Mapping[str, Description]) -> bool:
        """Tell whether a picture is dark, cut off or odd in most of its regions. No broken part explains that."""
        gross = {name for name, value in measures._asdict().items() if self.limits[name].excess(value) > _GROSS}
        limit = self.limits["region"].high * (_WITH_GROSS if gross & _LIGHT_AND_FOCUS else 1)
        widespread = self.mixtures["region"].widespread_distance(descriptions["region"])
        return bool(gross & _NEVER_THE_PART) or widespread > limit

    def picture_fault(self, measures: Measures, unlikeness: dict[str, float]) -> str | None:
        """Check a picture's measures, and its `distances` from the training pictures."""
        return self._first_fault(measures._asdict() | unlikeness)

    def _first_fault(self, values: dict[str, float]) -> str | None:
        for name, causes in CAUSES.items():
            if name in values and not self.limits[name].hold(values[name]):
                return (causes.low if values[name] < self.limits[name].low else causes.high) or causes.low
        return None

    def to_json(self) -> JsonObject:
        """Return the form that a card stores."""
        return {
            "side": list(self.side),
            "aspect": list(self.aspect),
            "limits": {name: [v if math.isfinite(v) else None for v in each] for name, each in self.limits.items()},
            "mixtures": {name: mixture.to_json() for name, mixture in self.mixtures.items()},
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Read what `to_json` gave. Anything else raises ModelError."""
        try:
            if stored["limits"].keys() != CAUSES.keys():
                raise ValueError("its measures are not those that this program takes")
            return cls(
                _limits(stored["side"]),
                _limits(stored["aspect"]),
                {name: _limits(stored["limits"][name], causes) for name, causes in CAUSES.items()},
                {name: Mixture.from_json(stored["mixtures"][name], shape) for name, shape in SHAPES.items()},
            )
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"The card's frame check is damaged ({type(error).__name__}: {error}).") from error


def distances(mixtures: Mapping[str, Mixture], descriptions: Mapping[str, Description]) -> dict[str, float]:
    """Return how unlike the training pictures a picture is, by each of its descriptions."""
    return {name: mixture.distance(descriptions[name]) for name, mixture in mixtures.items()}


def _limits(stored: list[Any], causes: Causes | None = None) -> Limits:
    """Read a pair of limits. A side has none exactly if `causes` names none for it."""
    sides = []
    for value, is_limited, unlimited in zip(stored, causes or (True, True), Limits(), strict=True):
        if not (math.isfinite(value) if is_limited else value is None):
            raise ValueError(f"a limit cannot be {value!r:.20}")
        sides.append(float(value) if is_limited else unlimited)
    if sides[0] > sides[1]:
        raise ValueError("a lower limit is above its upper one")
    return Limits(*sides)
