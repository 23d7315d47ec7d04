"""CVAT for images: one XML file for many images."""

import math
from collections.abc import Iterator

from defectflow.data.formats.documents import Element
from defectflow.data.formats.entry import (
    Box,
    Entry,
    LabelError,
    around_stroke,
    centred,
    class_name,
    enclosing,
    number,
    stored_size,
    turned,
)


def recognises(root: Element) -> bool:
    """Tell whether an XML tree is a CVAT file."""
    return root.tag == "annotations"


def read(source: str, root: Element) -> Iterator[Entry]:
    """Yield an entry for each image that the file lists."""
    if root.find("track") is not None:
        raise LabelError("it holds video tracks; export the task as 'CVAT for images'")
    for image in root.iterfind("image"):
        fields = _fields(image)
        boxes = []
        fault = None
        try:
            boxes = [_box(shape) for shape in image if shape.tag != "tag"]
        except LabelError as error:
            fault = str(error)
        size = stored_size(fields.get("width"), fields.get("height"))
        name = fields.get("name", "")
        yield Entry(source, "cvat", boxes, name, sidecar=False, size=size, split=fields.get("subset"), fault=fault)


def _fields(element: Element) -> dict[str, str]:
    return {key.lower(): value for key, value in element.items()}


def _box(shape: Element) -> Box:
    where = f"line {shape.sourceline}"
    fields = _fields(shape)

    def numbers(*keys: str) -> list[float]:
        return [number(fields.get(key), f"{where}, {key}") for key in keys]

    radians = math.radians(number(fields.get("rotation", 0), where))
    points = fields.get("points", "").replace(";", ",").split(",")
    match shape.tag:
        case "box":
            x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
            corners = turned((x0, y0, x1, y1), radians)
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            cos = math.cos(radians)
            sin = math.sin(radians)
            corners = centred(x, y, 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos))
        case "mask":
            x, y, width, height = numbers("left", "top", "width", "height")
            corners = (x, y, x + width, y + height)
        case "polygon":
            corners = enclosing(points, where)
        case "polyline" | "points":
            corners = around_stroke(points, where)
        case _:
            raise LabelError(f"{where}: the shape <{shape.tag!s}> gives no box")
    return Box(class_name(fields.get("label"), where), corners, where)
