"""Label Studio: one file with a task for each image, as full or minimal JSON or as a table."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from defectflow.data.examples import ONE_CLASS
from defectflow.data.formats.columns import is_label_studio, verdict_asked
from defectflow.data.formats.documents import objects, parse_json
from defectflow.data.formats.entry import (
    Box,
    Corners,
    Entry,
    LabelError,
    answer_of,
    around_stroke,
    class_name,
    enclosing,
    number,
    turned_ellipse,
)
from defectflow.data.formats.paths import UPLOAD_PREFIX
from defectflow.data.formats.run_lengths import brush_boxes
from defectflow.data.formats.sheets import Sheet
from defectflow.data.verdicts import verdict_named
from defectflow.results import JsonObject
from defectflow.runtime.images import is_image

_SHAPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush")
_REMARKS = ("textarea", "rating", "relation", "number", "datetime")
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "comment"}


class _Annotation(NamedTuple):
    results: list[JsonObject]
    is_submitted: bool
    """False for one that was made from a prediction in bulk, which takes no time."""


def recognises(document: object) -> bool:
    """Tell whether parsed JSON is a list of Label Studio's tasks, or one task."""
    task = document[0] if isinstance(document, list) and document else document
    if not isinstance(task, dict):
        return False
    is_full = isinstance(task.get("data"), dict) and bool(task.keys() & {"annotations", "completions", "predictions"})
    return is_full or is_label_studio(task)


def read(source: str, document: Any) -> Iterator[Entry]:
    """Yield an entry for each task."""
    for index, task in enumerate(
        objects({"tasks": document if isinstance(document, list) else [document]}, "tasks"), 1
    ):
        where = f"task {task.get('id', index)}"
        data = task.get("data", task)
        image, *aliases = _names(data if isinstance(data, dict) else {}, where)
        entry = Entry(source, "label-studio", image=image, sidecar=False, aliases=aliases)
        try:
            yield _labelled(entry, _annotation(task, where) if "data" in task else _minimal_annotation(task), where)
        except LabelError as error:
            yield replace(entry, fault=str(error))


def recognises_table(sheets: list[Sheet]) -> bool:
    """Tell whether a table is Label Studio's export."""
    return bool(sheets) and is_label_studio(sheets[0].header)


def read_table(source: str, sheets: list[Sheet]) -> Iterator[Entry]:
    """Yield an entry for each row. It is a task in the minimal form, with JSON in its cells."""
    header, rows = sheets[0]
    tasks = [
        {
            title: parse_json(cell.encode()) if cell.startswith(("[", "{")) else cell
            for title, cell in zip(header, cells, strict=False)
            if cell
        }
        for _, cells in rows
    ]
    return read(source, tasks)


def _names(data: JsonObject, where: str) -> list[str]:
    """The image's path, then the names that it may have had before it was uploaded."""
    paths = [_path(value) for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    path = next(filter(is_image, paths), None)
    if path is None:
        raise LabelError(f"{where} names no image")
    folder, _, name = path.rpartition("/")
    if not UPLOAD_PREFIX.match(name):
        return [path]
    original = UPLOAD_PREFIX.sub("", name)
    return [name if re.search(r"(^|/)upload(/\d+)?$", folder) else path, original, original.replace("_", " ")]


def _path(address: str) -> str:
    path, _, query = address.partition("?")
    return parse_qs(query).get("d", [unquote(path)])[0]  # local storage has the path in its query


def _annotation(task: JsonObject, where: str) -> _Annotation | None:
    """The annotation that counts: the one marked as ground truth, or else the latest."""
    key = "completions" if "completions" in task else "annotations"
    listed = objects(task, key) if task.get(key) else []
    done = [each for each in listed if not (each.get("was_cancelled") or each.get("skipped"))]
    done = [each for each in done if each.get("ground_truth")] or done
    if not done:
        return None
    done.sort(key=lambda each: str(each.get("updated_at", "")))
    results = [objects(each, "result") for each in done]
    if len({_gist(each) for each in results}) > 1:
        raise LabelError(f"the annotations of {where} disagree; mark one as ground truth")
    return _Annotation(results[-1], bool(done[-1].get("lead_time") or not done[-1].get("parent_prediction")))


def _gist(results: list[JsonObject]) -> tuple[bool, str]:
    """Whether an annotation marks anything, and otherwise what it chooses."""
    if any(str(result.get("type")).lower().startswith(_SHAPES) for result in results):
        return True, ""
    return False, str([result.get("value") for result in results if result.get("type") == "choices"])


def _minimal_annotation(task: JsonObject) -> _Annotation | None:
    """The annotation in the full form. The minimal one has a key for each control, beside the task's data."""
    results = []
    for control, values in task.items():
        if control in _BOOKKEEPING:
            continue
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                kinds = (key for key in value if key.endswith("labels") or key in ("choices", "taxonomy", *_REMARKS))
                kind = next(kinds, "rectangle")
                results.append({**value, "type": kind, "from_name": control, "value": value})
            elif isinstance(value, str) and (
                re.search("choice|verdict|class|label|defect", control.lower())
                or verdict_asked(control)
                or verdict_named(value)
            ):
                results.append({"type": "choices", "from_name": control, "value": {"choices": [value]}})
    # A skipped task looks the same as an empty annotation.
    return _Annotation(results, bool(task.get("lead_time"))) if results else None


def _labelled(entry: Entry, annotation: _Annotation | None, where: str) -> Entry:
    if annotation is None:
        return replace(entry, fault=f"{where} was skipped, or has no annotation", pending=True)
    results = annotation.results
    regions: dict[object, list[JsonObject]] = defaultdict(list)  # a shape shares its id with its label and attributes
    for index, result in enumerate(results):
        if result.get("type") not in _REMARKS:
            regions[str(result.get("id") or index)].append(result)
    if results and not regions:
        return replace(entry, fault=f"{where} has a remark, and neither a shape nor a choice", pending=True)
    boxes = []
    tags = []
    for parts in regions.values():
        if not all(isinstance(part.get("value"), dict) for part in parts):
            raise LabelError(f"{where}: a result has no value")
        shapes = [part for part in parts if str(part.get("type")).lower().startswith(_SHAPES)]
        names = [name for part in parts for key in part["value"] if key.endswith("labels") for name in _list(part, key)]
        for shape in shapes:
            is_plain = not (names or shape["type"].lower().endswith("labels"))
            name = ONE_CLASS if is_plain else class_name(next(iter(names), None), where)
            own = [
                class_name(each, where)
                for key in shape["value"]
                if key.endswith("labels")
                for each in _list(shape, key)
            ]
            boxes += [Box(each, corners, where) for corners in _fractions(shape, where) for each in own or [name]]
        if not shapes:
            tags += [tag for part in parts for tag in _tags(part, where)]
    return replace(entry, boxes=boxes, tags=tags, relative=True, reviewed=annotation.is_submitted or None)


def _list(result: JsonObject, key: str) -> list[Any]:
    value = result["value"].get(key)
    return value if isinstance(value, list) else [value]


def _tags(result: JsonObject, where: str) -> Iterator[str]:
    kind = str(result.get("type")).lower()
    if kind not in ("choices", "taxonomy"):
        raise LabelError(f"{where}: a result of the type '{kind:.40}' gives no box")
    control = str(result.get("from_name"))
    for choice in _list(result, kind):
        word = class_name(choice[-1] if isinstance(choice, list) and choice else choice, where)
        answer = answer_of(word)
        if answer is None:
            yield word
        elif question := verdict_asked(control):
            yield "NG" if answer == (question == "NG") else "OK"
        else:
            raise LabelError(f"{where}: '{word}' to '{control:.40}' is no verdict; name the choices OK and NG")


def _fractions(shape: JsonObject, where: str) -> list[Corners]:
    """The shape's boxes, in fractions of the image. It is turned in pixels, since percent differ by axis."""
    value = shape["value"]
    kind = shape["type"].lower().removesuffix("labels")
    radians = math.radians(number(value.get("rotation") or 0, where))
    width = 100.0
    height = 100.0
    if radians or kind in ("brush", "keypoint"):
        width = number(shape.get("original_width"), where)
        height = number(shape.get("original_height"), where)
        if min(width, height) < 1:
            raise LabelError(f"{where}: the image's size is missing")

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        return number(x, where) * width / 100, number(y, where) * height / 100

    if kind == "brush":
        boxes = brush_boxes(value.get("rle"), int(width), int(height), where)
    elif kind == "polygon":
        points = _list(shape, "points")
        if not all(isinstance(point, list) and len(point) == 2 for point in points):
            raise LabelError(f"{where}: the points are not pairs of x and y")
        boxes = [enclosing((each for point in points for each in pixels(*point)), where)]
    elif kind == "keypoint":
        boxes = [around_stroke(pixels(value.get("x"), value.get("y")), where)]
    elif kind == "ellipse":
        radii = pixels(value.get("radiusx"), value.get("radiusy"))
        boxes = [turned_ellipse(*pixels(value.get("x"), value.get("y")), *radii, radians)]
    else:
        size = pixels(value.get("width"), value.get("height"))
        boxes = [_turned_about_corner(*pixels(value.get("x"), value.get("y")), *size, radians)]
    return [(x0 / width, y0 / height, x1 / width, y1 / height) for x0, y0, x1, y1 in boxes]


def _turned_about_corner(x: float, y: float, width: float, height: float, radians: float) -> Corners:
    cos = math.cos(radians)
    sin = math.sin(radians)
    xs = [x + across * cos - down * sin for across in (0, width) for down in (0, height)]
    ys = [y + across * sin + down * cos for across in (0, width) for down in (0, height)]
    return min(xs), min(ys), max(xs), max(ys)
