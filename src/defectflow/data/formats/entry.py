"""What every reader yields, and the parsing that they share."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

MAX_LABEL_BYTES = 2**29
_YES = {"1", "1.0", "true", "yes", "y"}
_NO = {"0", "0.0", "false", "no", "n"}

Corners = tuple[float, float, float, float]


class LabelError(ValueError):
    """A label cannot be understood. The message gives the cause."""


class Box(NamedTuple):
    """A box as a label file gives it."""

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
    tags: Sequence[str] = ()
    """The words that label the image as a whole, as they are written: verdicts, or classes without a box."""
    pending: bool = False
    """Whether the fault is only that the file gives no label, as for a skipped task. Another label may stand in."""
    aliases: Sequence[str] = ()
    """Other names to try, if no image is named `image`."""
    habit: str | None = None
    """What was made of a tool's habit that the file does not declare. It is said once for each file."""
    reviewed: bool | None = None
    """Whether a person has confirmed the label, if the file says."""


def fold(name: str) -> str:
    """Put a name in the form in which names are compared, whatever their case, spacing or Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read_label(path: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    """Return a label file's bytes, or raise LabelError."""
    try:
        if path.stat().st_size > limit:
            raise LabelError(f"the file is over the limit of {limit // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise LabelError(f"the file cannot be opened: {error.strerror}") from error


def number(value: Any, where: str) -> float:
    """Parse a finite number, written with a decimal point or comma."""
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        parsed = math.nan
    if not abs(parsed) < 1e12:
        raise LabelError(f"{where}: " + ("a number is missing" if value is None else f"{value!r:.40} is not a number"))
    return parsed


def class_name(value: Any, where: str) -> str:
    """Return a class name as text, or raise LabelError if there is none."""
    if value is None or not str(value).strip():
        raise LabelError(f"{where}: the class name is missing")
    return str(value)


def is_reserved(name: str) -> bool:
    """Tell whether a class is a tool's word for what is no object, as LabelMe's `__ignore__` and `_background_` are."""
    return "_" in name and name.strip().lower() in ("__ignore__", "_background_", "__background__")


def answer_of(flag: Any) -> bool | None:
    """Read a flag in a label file as yes or no, if it is either."""
    word = str(flag).strip().lower()
    return True if word in _YES else False if word in _NO else None


def is_set(flag: Any) -> bool:
    """Tell whether a flag in a label file says yes."""
    return answer_of(flag) is True


def are_fractions(boxes: Iterable[Box]) -> bool:
    """Tell whether there are boxes, and all lie in about the first pixel, as fractions of the image would."""
    found = False
    for box in boxes:
        if max(box.corners) > 1.5:
            return False
        found = found or any(value % 1 for value in box.corners)
    return found


def stored_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Parse the size that a file states. The image decides in any case, so an unreadable size is no fault."""
    try:
        return number(width, "width"), number(height, "height")
    except LabelError:
        return None


def enclosing(coordinates: Iterable[Any], where: str) -> Corners:
    """Return the box around points given as x, y, x, y..."""
    values = [number(value, where) for value in coordinates]
    if not values or len(values) % 2:
        raise LabelError(f"{where}: the points are not pairs of x and y")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def around_stroke(coordinates: Iterable[Any], where: str) -> Corners:
    """Return the box around a line or a point, at least 2 px each way so that it has an area."""
    x0, y0, x1, y1 = enclosing(coordinates, where)
    dx = max(0, 2 - (x1 - x0)) / 2
    dy = max(0, 2 - (y1 - y0)) / 2
    return x0 - dx, y0 - dy, x1 + dx, y1 + dy


def turned(corners: Corners, radians: float) -> Corners:
    """Return the box around a rectangle that is turned about its centre."""
    if not radians:
        return corners
    x0, y0, x1, y1 = corners
    cos = abs(math.cos(radians))
    sin = abs(math.sin(radians))
    width = abs(x1 - x0)
    height = abs(y1 - y0)
    return centred((x0 + x1) / 2, (y0 + y1) / 2, width * cos + height * sin, width * sin + height * cos)


def turned_ellipse(x: float, y: float, rx: float, ry: float, radians: float) -> Corners:
    """Return the box around an ellipse that is turned about its centre."""
    cos = math.cos(radians)
    sin = math.sin(radians)
    return centred(x, y, 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos))


def centred(x: float, y: float, width: float, height: float) -> Corners:
    """Return the box of this size around a centre."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
