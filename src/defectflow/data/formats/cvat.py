"""CVAT for images: one XML file for many images."""

import math
from collections.abc import Iterator
from dataclasses import replace

from defectflow.data.formats.documents import Element
from defectflow.data.formats.entry import (
    Box,
    Entry,
    LabelError,
    around_stroke,
    class_name,
    enclosing,
    fold,
    number,
    stored_size,
    turned,
    turned_ellipse,
)
from defectflow.data.origin import REVIEWED


def recognises(root: Element) -> bool:
    """Tell whether an XML tree is a CVAT file."""
    return root.tag == "annotations" and any(child.tag in ("image", "track", "meta") for child in root)


def read(source: str, root: Element) -> Iterator[Entry]:
    """Yield an entry for each image that the file lists."""
    if root.find("track") is not None:
        raise LabelError("it holds video tracks; export the task as 'CVAT for images'")
    for image in root:
        fields = _fields(image)
        if image.tag in ("version", "meta"):
            continue
        if image.tag != "image" or "name" not in fields:
            raise LabelError(f"line {image.sourceline}: <{image.tag!s}> is no image with a name")
        subset = fields.get("subset")
        # A project's export has each image in a folder of its subset.
        name = f"{subset}/{fields['name']}" if subset else fields["name"]
        size = stored_size(fields.get("width"), fields.get("height"))
        entry = Entry(source, "cvat", image=name, sidecar=False, size=size, split=subset)
        try:
            boxes = [_box(shape) for shape in image if shape.tag != "tag"]
            tags = [class_name(_fields(tag).get("label"), f"line {tag.sourceline}") for tag in image.iterfind("tag")]
        except LabelError as error:
            yield replace(entry, fault=str(error))
        else:
            others = [tag for tag in tags if fold(tag) != REVIEWED]
            yield replace(entry, boxes=boxes, tags=others, reviewed=True if others != tags else None)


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
            corners = turned_ellipse(x, y, rx, ry, radians)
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
