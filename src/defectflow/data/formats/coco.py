"""COCO: one JSON file for many images."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from defectflow.data.formats.documents import objects
from defectflow.data.formats.entry import (
    Box,
    Entry,
    LabelError,
    are_fractions,
    class_name,
    enclosing,
    is_reserved,
    is_set,
    number,
    stored_size,
    turned,
)
from defectflow.data.formats.run_lengths import coco_box
from defectflow.results import JsonObject

_FRACTIONS = "No box is over one pixel, so they are read as fractions of the image."
_CROWDS = "Most of its masks are marked as crowds, as exporters mark every mask. They count as single defects."


def recognises(document: object) -> bool:
    """Tell whether parsed JSON is a COCO file. One with `shapes` is LabelMe's, whatever else it holds."""
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys() and "shapes" not in document


def is_results(document: object) -> bool:
    """Tell whether parsed JSON is a model's detections in COCO's form, which are no labels."""
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and {"image_id", "category_id", "score"} <= first.keys()


def read(source: str, document: JsonObject) -> Iterator[Entry]:
    """Yield an entry for each image that the file lists, and for each that only its boxes name."""
    names = {key: row.get("name") for key, row in _by_id(document, "categories").items()}
    images = _by_id(document, "images")
    annotations = list(_annotations(document))
    crowds_are_masks = _crowds_are_masks([annotation for _, annotation in annotations])
    boxes: dict[str, list[Box]] = defaultdict(list)
    faults = {}
    for index, (image, annotation) in enumerate(annotations):
        where = f"annotation {annotation.get('id', index)}"
        try:
            box = _box(annotation, names, where, crowds_are_masks)
            boxes[image] += [] if is_reserved(box.name) else [box]
        except LabelError as error:
            faults[image] = str(error)
    relative = are_fractions(box for own in boxes.values() for box in own)
    for key in sorted((boxes.keys() | faults.keys()) - images.keys()):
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
            relative=relative,
            split=str(row.get("split") or "") or None,
            fault=faults.get(key, left_out),
            tags=() if boxes[key] else _tags(row),
            habit=_FRACTIONS if relative else _CROWDS if crowds_are_masks else None,
            reviewed=True if row.get("verdict") else False if row.get("reason") == "unreviewed" else None,
        )


def _id(value: Any) -> str:
    return str(value).strip().removesuffix(".0")


def _by_id(document: JsonObject, key: str) -> dict[str, JsonObject]:
    rows: dict[str, JsonObject] = {}
    for row in objects(document, key):
        if row.get("id") is None:
            raise LabelError(f"one of the {key} has no id")
        if rows.setdefault(_id(row["id"]), row) != row:
            raise LabelError(f"two {key} have the id {row['id']}")
    return rows


def _annotations(document: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """Each annotation after its image's id. A panoptic file keeps them together, by image."""
    for index, row in enumerate(objects(document, "annotations")):
        if row.get("image_id") is None:
            raise LabelError(f"annotation {row.get('id', index)} names no image")
        for annotation in objects(row, "segments_info") if "segments_info" in row else [row]:
            yield _id(row["image_id"]), annotation


def _tags(image: JsonObject) -> list[str]:
    """The verdict without boxes that `convert` wrote. Other tools' `tags` are about the photo, not the part."""
    verdict = image.get("verdict")
    tags = image.get("tags")
    if verdict == "NG" and isinstance(tags, list) and tags:
        return list(map(str, tags))
    return [str(verdict)] if verdict and verdict != "OK" else []


def _is_crowd(annotation: JsonObject) -> bool:
    return bool(annotation.get("iscrowd")) and is_set(annotation["iscrowd"])


def _is_mask(annotation: JsonObject) -> bool:
    return isinstance(annotation.get("segmentation"), dict)


def _crowds_are_masks(annotations: list[JsonObject]) -> bool:
    """Whether `iscrowd` only says that a shape is a mask: if it is on most annotations, or CVAT wrote them."""
    crowds = [annotation for annotation in annotations if _is_mask(annotation) and _is_crowd(annotation)]
    return 2 * len(crowds) > len(annotations) or any("occluded" in _attributes(crowd) for crowd in crowds)


def _attributes(annotation: JsonObject) -> JsonObject:
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _box(annotation: JsonObject, names: JsonObject, where: str, crowds_are_masks: bool) -> Box:
    category = _id(annotation.get("category_id"))
    if category not in names:
        raise LabelError(f"{where}: no category has the id {category}")
    match annotation:
        case {"bbox": [_, _, _, _] as bbox} if any(bbox) or not annotation.get("segmentation"):
            x, y, width, height = (number(value, where) for value in bbox)
            corners = (x, y, x + width, y + height)
            # CVAT keeps a turned box as it was drawn. The box of a mask is already around it.
            degrees = None if _is_mask(annotation) else _attributes(annotation).get("rotation")
            corners = turned(corners, math.radians(number(degrees, where))) if degrees else corners
        case {"segmentation": [*rings]} if rings and all(isinstance(ring, list) for ring in rings):
            corners = enclosing((value for ring in rings for value in ring), where)
        case {"segmentation": dict() as mask}:
            corners = coco_box(mask, where)
        case _:
            raise LabelError(f"{where}: 'bbox' is not four numbers")
    is_crowd = _is_crowd(annotation) and not (crowds_are_masks and _is_mask(annotation))
    ignored = is_crowd or (bool(annotation.get("ignore")) and is_set(annotation["ignore"]))
    return Box(class_name(names[category], where), corners, where, ignored)
