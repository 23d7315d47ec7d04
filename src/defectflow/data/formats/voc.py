"""Pascal VOC: an XML file for each image, as LabelImg and roLabelImg write it."""

import math
from collections.abc import Iterator

from defectflow.data.formats.documents import Element
from defectflow.data.formats.entry import (
    Box,
    Entry,
    LabelError,
    centred,
    class_name,
    enclosing,
    is_reserved,
    is_set,
    number,
    stored_size,
    turned,
)

_PLACES = {"bndbox", "bbox", "box", "rect", "polygon", "points", "xmin", "xtl", "x1", "left"}


def recognises(root: Element) -> bool:
    """Tell whether an XML tree is a Pascal VOC file."""
    return root.tag == "annotation" or root.find("object/bndbox") is not None


def read(source: str, root: Element) -> Iterator[Entry]:
    """Yield the entry of the file's one image."""
    # LabelMe's XML keeps the objects that were deleted.
    shapes = [_box(element) for element in root.iter("object") if not is_set(element.findtext("deleted"))]
    boxes = [box for box in shapes if not is_reserved(box.name)]
    if not shapes and root.find(".//object") is None:
        for child in root:
            if any(_PLACES.intersection([element.tag, *element.keys()]) for element in child.iter()):
                raise LabelError(f"line {child.sourceline}: <{child.tag!s}> marks a place, but is no <object>")
    size = stored_size(root.findtext("size/width"), root.findtext("size/height"))
    name = (root.findtext("filename") or "").strip()
    yield Entry(source, "voc", boxes, f"{root.findtext('folder') or ''}/{name}" if name else None, size=size)


def _box(element: Element) -> Box:
    where = f"line {element.sourceline}"
    fields = {child.tag: child for child in element}

    def numbers(shape: str, *keys: str) -> list[float]:
        texts = {child.tag: child.text for child in fields[shape]}
        return [number(texts.get(key), where) for key in keys]

    if "bndbox" in fields:
        x0, y0, x1, y1 = numbers("bndbox", "xmin", "ymin", "xmax", "ymax")
        corners = (x0, y0, x1, y1)
        for attribute in fields.get("attributes", ()):  # CVAT keeps a turned box as it was drawn
            if attribute.findtext("name") == "rotation":
                corners = turned(corners, math.radians(number(attribute.findtext("value"), where)))
    elif "robndbox" in fields:
        x, y, width, height, angle = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        corners = turned(centred(x, y, width, height), angle)
    elif "polygon" in fields:
        corners = enclosing((e.text for e in fields["polygon"].iter() if str(e.tag)[0] in "xy"), where)
    else:
        raise LabelError(f"{where}: the object has no <bndbox>")
    return Box(class_name(element.findtext("name"), where), corners, where, is_set(element.findtext("difficult")))
