"""Another tool's detections as COCO results: a list of them, or a whole COCO file whose annotations they are."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defectflow.data.formats.documents import load_json, objects
from defectflow.data.formats.entry import LabelError, enclosing, number
from defectflow.errors import InputError
from defectflow.results import JsonObject

_LISTS = ("annotations", "results", "predictions", "detections")
_SCORES = ("score", "confidence", "conf")
_FORM = 'COCO results are a JSON list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}.'


@dataclass(frozen=True)
class Numbering:
    """What the ids of a COCO file stand for."""

    images: dict[str, str]
    """Each image's path as the file writes it."""
    categories: dict[str, str]

    @classmethod
    def of(cls, document: JsonObject) -> "Numbering":
        """Read the `images` and `categories` of a COCO document, as far as it has them."""

        def table(key: str, column: str) -> dict[str, str]:
            rows = objects(document, key) if key in document else []
            return {_id(row.get("id")): str(row[column]) for row in rows if row.get(column) is not None}

        return cls(table("images", "file_name"), table("categories", "name"))


@dataclass(frozen=True)
class CocoResults:
    """Detections as the file gives them, a row for each."""

    path: Path
    images: list[str]
    """The image's id or, where the row has one, its file name."""
    categories: list[str]
    boxes: NDArray[np.float32]
    """[n, 4] as x0, y0, x1, y1."""
    scores: NDArray[np.float32]
    """From 0 to 1."""
    full_score: float
    """1, or 100 if the file gives percentages."""
    numbering: Numbering
    """As far as the file itself explains its ids."""


def read_results(path: Path) -> CocoResults:
    """Read a file of COCO results, or raise InputError."""
    try:
        return _parsed(path, load_json(path))
    except LabelError as error:
        raise InputError(f"{path} cannot be read: {error}. {_FORM}") from error


def _parsed(path: Path, document: Any) -> CocoResults:
    if not isinstance(document, dict):
        document = {"results": document}
    key = next((key for key in _LISTS if key in document), "results")
    rows = document.get(key)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise LabelError("it holds no list of detections")
    numbering = Numbering.of(document)
    images = []
    categories = []
    values = []
    for position, row in enumerate(rows, 1):
        where = f"detection {position}"
        images.append(_first_of(row, ("image_id",) if numbering.images else ("file_name", "image_id"), where))
        category = _first_of(row, ("category_id", "category_name"), where)
        categories.append(category)
        if row.get("category_name"):
            numbering.categories.setdefault(category, str(row["category_name"]))
        values.append((*_corners(row, where), _score(row, where)))
    table = np.array(values, np.float64).reshape(-1, 5)
    scores = table[:, 4]
    unscored = np.isnan(scores)
    if unscored.any() and not unscored.all():
        raise LabelError(f"detection {unscored.argmax() + 1} has no score, though others have")
    full_score = 100 if (scores > 1).any() else 1
    scores = np.where(unscored, 1, scores / full_score)
    return CocoResults(
        path, images, categories, table[:, :4].astype(np.float32), scores.astype(np.float32), full_score, numbering
    )


def _id(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())


def _first_of(row: JsonObject, keys: tuple[str, ...], where: str) -> str:
    for key in keys:
        if row.get(key) is not None:
            return _id(row[key])
    raise LabelError(f"{where} has no {next(key for key in keys if key.endswith('_id'))}")


def _corners(row: JsonObject, where: str) -> tuple[float, float, float, float]:
    match row:
        case {"bbox": [_, _, _, _] as bbox}:
            x, y, width, height = (number(value, where) for value in bbox)
            if width < 0 or height < 0:
                raise LabelError(f"{where}: its box has a negative width or height")
            return x, y, x + width, y + height
        case {"segmentation": [*rings]} if rings and all(isinstance(ring, list) for ring in rings):
            return enclosing((value for ring in rings for value in ring), where)
    raise LabelError(f"{where}: 'bbox' is not four numbers")


def _score(row: JsonObject, where: str) -> float:
    """NaN if it has none. CVAT and Datumaro keep a score among the attributes."""
    attributes = row.get("attributes")
    for place in (row, attributes if isinstance(attributes, dict) else {}):
        for key in _SCORES:
            if place.get(key) is not None:
                score = number(place[key], where)
                if not 0 <= score <= 100:
                    raise LabelError(f"{where}: the score {score:g} is neither from 0 to 1 nor a percentage")
                return score
    return np.nan
