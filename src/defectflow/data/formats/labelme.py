"""LabelMe: a JSON file of shapes for each image."""

import math
from collections.abc import Iterator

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
    is_set,
    number,
    stored_size,
)
from defectflow.results import JsonObject


def recognises(document: object) -> bool:
    """Tell whether parsed JSON is a LabelMe file."""
    return isinstance(document, dict) and "shapes" in document


def read(source: str, document: JsonObject) -> Iterator[Entry]:
    """Yield the entry of the file's one image."""
    boxes = [_box(shape, f"shape {index}") for index, shape in enumerate(objects(document, "shapes"), 1)]
    size = stored_size(document.get("imagewidth"), document.get("imageheight"))
    yield Entry(source, "labelme", boxes, str(document.get("imagepath") or "") or None, size=size)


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
