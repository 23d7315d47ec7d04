"""LabelMe: a JSON file of shapes for each image."""

import math
from collections.abc import Iterator
from dataclasses import replace

from defectflow.data.formats.documents import objects
from defectflow.data.formats.entry import (
    Box,
    Entry,
    LabelError,
    around_stroke,
    centred,
    class_name,
    enclosing,
    fold,
    is_reserved,
    is_set,
    number,
    stored_size,
)
from defectflow.data.origin import REVIEWED
from defectflow.data.verdicts import verdict_named
from defectflow.results import JsonObject


def recognises(document: object) -> bool:
    """Tell whether parsed JSON is a LabelMe file."""
    return isinstance(document, dict) and "shapes" in document


def read(source: str, document: JsonObject) -> Iterator[Entry]:
    """Yield the entry of the file's one image."""
    shapes = [_box(shape, f"shape {index}") for index, shape in enumerate(objects(document, "shapes"), 1)]
    boxes = [box for box in shapes if not is_reserved(box.name)]
    size = stored_size(document.get("imagewidth"), document.get("imageheight"))
    flags = document.get("flags")
    flags = {name: is_set(value) for name, value in flags.items()} if isinstance(flags, dict) else {}
    reviewed = flags.pop(REVIEWED, None)
    if is_set(document.get("checked")):  # X-AnyLabeling's own mark
        reviewed = True
    tags = [name for name, is_on in flags.items() if is_on and not is_reserved(name)]
    image = str(document.get("imagepath") or "") or None
    entry = Entry(source, "labelme", boxes, image, size=size, tags=tags, reviewed=reviewed)
    if flags.get("__ignore__"):
        entry = replace(entry, fault="it is flagged __ignore__", pending=True)
    elif not (boxes or tags) and any(verdict_named(name) == "OK" for name in flags):
        entry = replace(entry, fault="no flag is set, not even the one for a good part", pending=True)
    yield entry


def _box(shape: JsonObject, where: str) -> Box:
    points = shape.get("points")
    if not isinstance(points, list) or not all(isinstance(point, list) for point in points):
        raise LabelError(f"{where}: 'points' is not a list of points")
    values = [number(value, where) for point in points for value in point]
    match fold(str(shape.get("shape_type"))):
        case "circle" if len(values) == 4:
            diameter = 2 * math.dist(values[:2], values[2:])
            corners = centred(values[0], values[1], diameter, diameter)
        case "line" | "linestrip" | "point" | "points":
            corners = around_stroke(values, where)
        case _:
            corners = enclosing(values, where)
    return Box(class_name(shape.get("label"), where), corners, where, is_set(shape.get("difficult")))
