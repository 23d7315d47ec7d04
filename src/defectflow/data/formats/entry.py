"""What every reader yields, and the parsing that they share."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

MAX_LABEL_BYTES = 2**29

Corners = tuple[float, float, float, float]


class LabelError(ValueError):
    """A label cannot be understood. The message gives the cause."""


class Box(NamedTuple):
    name: str
    corners: Corners
    """x0, y0, x1, y1 as the file gives them: perhaps swapped, perhaps outside."""
    where: str
    """The line or object in the label file."""
    ignored: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    """What one label file says about one image."""

    source: str
    format: str
    boxes: Sequence[Box] = ()
    image: str | None = None
    """The image's path or name, if the file gives one."""
    sidecar: bool = True
    """Whether the file is named after its image. That name counts for more than `image`."""
    size: tuple[float, float] | None = None
    relative: bool = False
    """Whether corners are fractions of the image's width and height."""
    split: str | None = None
    fault: str | None = None
    """Why the label cannot be used."""


def fold(name: str) -> str:
    """The form in which names are compared: without differences of case, spacing or Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read_label(path: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise LabelError(f"the file is over the limit of {limit // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise LabelError(f"the file cannot be opened: {error.strerror}") from error


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in read_label(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise LabelError("the file is not UTF-8 text; save it as UTF-8") from error


def number(value: Any, where: str) -> float:
    """A finite number, written with a decimal point or comma."""
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        parsed = math.nan
    if not abs(parsed) < 1e12:
        raise LabelError(f"{where}: " + ("a number is missing" if value is None else f"{value!r:.40} is not a number"))
    return parsed


def class_name(value: Any, where: str) -> str:
    if value is None or not str(value).strip():
        raise LabelError(f"{where}: the class name is missing")
    return str(value)


def is_set(flag: Any) -> bool:
    return fold(str(flag)) in ("1", "1.0", "true", "yes")


def stored_size(width: Any, height: Any) -> tuple[float, float] | None:
    """The size that a file states. The image decides in any case, so an unreadable one is no fault."""
    try:
        return number(width, "width"), number(height, "height")
    except LabelError:
        return None


def enclosing(coordinates: Iterable[Any], where: str) -> Corners:
    """The box around points given as x, y, x, y..."""
    values = [number(value, where) for value in coordinates]
    if not values or len(values) % 2:
        raise LabelError(f"{where}: the points are not pairs of x and y")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def around_stroke(coordinates: Iterable[Any], where: str) -> Corners:
    """The box around a line or a point, at least 2 px each way so that it has an area."""
    x0, y0, x1, y1 = enclosing(coordinates, where)
    dx, dy = max(0, 2 - (x1 - x0)) / 2, max(0, 2 - (y1 - y0)) / 2
    return x0 - dx, y0 - dy, x1 + dx, y1 + dy


def turned(corners: Corners, radians: float) -> Corners:
    """The box around a rectangle that is turned about its centre."""
    if not radians:
        return corners
    x0, y0, x1, y1 = corners
    cos, sin, width, height = abs(math.cos(radians)), abs(math.sin(radians)), abs(x1 - x0), abs(y1 - y0)
    return centred((x0 + x1) / 2, (y0 + y1) / 2, width * cos + height * sin, width * sin + height * cos)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
