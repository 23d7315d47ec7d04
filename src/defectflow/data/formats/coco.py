"""COCO: one JSON file for many images."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from defectflow.data.formats.documents import objects
from defectflow.data.formats.entry import Box, Entry, LabelError, class_name, enclosing, is_set, number, stored_size
from defectflow.results import JsonObject


def recognises(document: object) -> bool:
    """Tell whether parsed JSON is a COCO file. One with `shapes` is LabelMe's, whatever else it holds."""
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys() and "shapes" not in document


def read(source: str, document: JsonObject) -> Iterator[Entry]:
    """Yield an entry for each image that the file lists, and for each that only its boxes name."""
    names = {key: row.get("name") for key, row in _by_id(document, "categories").items()}
    images = _by_id(document, "images")
    boxes = defaultdict(list)
    faults = {}
    for index, annotation in enumerate(objects(document, "annotations")):
        where = f"annotation {annotation.get('id', index)}"
        image = _id(annotation.get("image_id"))
        try:
            boxes[image].append(_box(annotation, names, where))
        except LabelError as error:
            faults[image] = str(error)
    for key in sorted(boxes.keys() - images.keys()):
        yield Entry(source, "coco", image=f"boxes for the image id {key}", sidecar=False)
    for key, row in images.items():
        left_out = f"left out: {row['reason']}" if row.get("reason") and row.get("split", "") is None else None
        yield Entry(
            source,
            "coco",
            boxes[key],
            str(row.get("file_name")),
            sidecar=False,
            size=stored_size(row.get("width"), row.get("height")),
            split=str(row.get("split") or "") or None,
            fault=faults.get(key, left_out),
        )


def _id(value: Any) -> str:
    return str(value).strip().removesuffix(".0")


def _by_id(document: JsonObject, key: str) -> dict[str, JsonObject]:
    rows: dict[str, JsonObject] = {}
    for row in objects(document, key):
        if rows.setdefault(_id(row.get("id")), row) != row:
            raise LabelError(f"two {key} have the id {row.get('id')}")
    return rows


def _box(annotation: JsonObject, names: JsonObject, where: str) -> Box:
    category = _id(annotation.get("category_id"))
    if category not in names:
        raise LabelError(f"{where}: no category has the id {category}")
    match annotation:
        case {"bbox": [_, _, _, _] as bbox}:
            x, y, width, height = (number(value, where) for value in bbox)
            corners = (x, y, x + width, y + height)
        case {"segmentation": [*rings]} if rings and all(isinstance(ring, list) for ring in rings):
            corners = enclosing((value for ring in rings for value in ring), where)
        case _:
            raise LabelError(f"{where}: 'bbox' is not four numbers")
    ignored = any(is_set(annotation[key]) for key in ("iscrowd", "ignore") if annotation.get(key))
    return Box(class_name(names[category], where), corners, where, ignored)
