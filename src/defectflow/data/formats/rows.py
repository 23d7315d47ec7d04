"""Text files with a row for each box: YOLO's fractions, or corner points in pixels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from defectflow.data.formats.entry import Box, Entry, LabelError, centred, class_name, enclosing, is_set, number

Layout = Literal["yolo", "yolo tracks", "class first", "class last"]

_NUMBER = re.compile(r"[-+]?(\d{1,9}([.,]\d*)?|[.,]\d+)(e-\d+|e\+?0*[0-2])?", re.IGNORECASE)
_COMMENT = re.compile(r"#|//|imagesource:|gsd:", re.IGNORECASE)
_SEPARATOR = re.compile(r",?[\s;]+")


class Row(NamedTuple):
    where: str
    cells: list[str]


def split_rows(lines: list[str]) -> list[Row]:
    """Split lines into cells, leaving out empty lines, comments, and titles above the first box."""
    rows = []
    for index, line in enumerate(lines, 1):
        cells = _SEPARATOR.split(line.strip(" \t,;"))
        if len(cells) < 5:  # so its commas separate cells, and are not decimal ones
            cells = line.strip(" \t,;").split(",") if line.count(",") >= 4 else cells
        if any(cells) and not _COMMENT.match(line):
            rows.append(Row(f"line {index}", [cell.strip(' "') for cell in cells]))
    for first, row in enumerate(rows):
        if 2 * sum(map(_is_number, row.cells)) > len(row.cells):
            return rows[first:]
    return rows


def is_plain(row: Row) -> bool:
    """Tell whether a row is a class and four fractions."""
    return len(row.cells) == 5 and not _is_in_pixels(row.cells)


def find_layouts(folders: Mapping[str, Sequence[Row]], plain: Counter[str]) -> dict[str, Layout]:
    """Decide on one layout for the rows of each folder, since one row of numbers can be read in several ways.

    `plain` counts each folder's further rows, which are a class and four fractions.
    """
    full = {folder: [row.cells for row in rows if len(row.cells) >= 5] for folder, rows in folders.items()}
    in_pixels = {
        folder for folder, rows in full.items() if 2 * sum(map(_is_in_pixels, rows)) > len(rows) + plain[folder]
    }
    order = _class_position([row for folder in in_pixels for row in full[folder]]) if in_pixels else "yolo"
    return {folder: order if folder in in_pixels else _yolo_layout(rows) for folder, rows in full.items()}


def _is_in_pixels(cells: list[str]) -> bool:
    """A track's number or a keypoint's visibility may be over 1 too, but comes after the first four values."""
    return any(not cell.startswith("0") and _is_number(cell) and abs(number(cell, "")) > 1.5 for cell in cells[1:5])


def _yolo_layout(rows: list[list[str]]) -> Layout:
    """Six values are a triangle, unless the last is always whole: then they are a box, a score and a track."""
    long = [cells for cells in rows if len(cells) > 6]
    return "yolo tracks" if long and all(len(cells) == 7 and cells[-1].isdecimal() for cells in long) else "yolo"


def _class_position(full: list[list[str]]) -> Layout:
    def how_like_a_class(column: int) -> float:
        """Words are most like classes, then small whole numbers."""
        cells = [row[min(column, len(row) - 1)] for row in full]
        if 2 * sum(map(_is_number, cells)) < len(cells):
            return 1.0
        return -max(number(cell, "") + 1e6 * (number(cell, "") % 1) for cell in cells if _is_number(cell))

    return "class first" if how_like_a_class(0) > how_like_a_class(8) else "class last"


def read(source: str, rows: Sequence[Row], layout: Layout, names: dict[int, str], keypoint_values: int = 0) -> Entry:
    """Make the entry of one text file. `names` gives the classes by number, and `keypoint_values` follow each box."""
    if layout in ("yolo", "yolo tracks"):
        extra = 2 if layout == "yolo tracks" else keypoint_values
        return Entry(source, "yolo", [_yolo_box(row, names, extra) for row in rows], relative=True)
    return Entry(source, "corners", [_corner_box(row, layout, names) for row in rows])


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _yolo_box(row: Row, names: dict[int, str], extra: int) -> Box:
    """`extra` values are known to follow a box. A score and a track's number may follow those."""
    where, (label, *cells) = row
    if len(cells) in (4, 5) or (extra and 0 <= len(cells) - 4 - extra <= 2) or _has_keypoints(cells, where):
        corners = centred(*[number(cell, where) for cell in cells][:4])
    elif len(cells) >= 6 and len(cells) % 2 == 0:
        corners = enclosing(cells, where)
    elif len(cells) > 6 and cells[-1].isdecimal() and not extra:  # a polygon and its track
        corners = enclosing(cells[:-1], where)
    else:
        raise LabelError(f"{where}: a class must be followed by 4 numbers or a polygon, not by {len(cells)} values")
    return Box(class_of(label, names, where), corners, where)


def _has_keypoints(cells: list[str], where: str) -> bool:
    """Whether a box is followed by x, y and a visibility of 0, 1 or 2, as no polygon's points would be."""
    visibilities = [number(cell, where) for cell in cells[6::3]]
    is_triples = len(cells) > 4 and len(cells) % 3 == 1
    return is_triples and set(visibilities) <= {0, 1, 2} and (2 in visibilities or len(cells) % 2 == 1)


def _corner_box(row: Row, layout: Layout, names: dict[int, str]) -> Box:
    where, cells = row
    count = 8 if len(cells) > 8 else 4
    if layout == "class first":
        if count == 4:
            raise LabelError(f"{where}: 4 pixel values after a class may be corners or a size; YOLO needs fractions")
        label = cells[:-8]
        points = cells[-8:]
        difficult = False
    else:
        points = cells[:count]
        label = cells[count:]
        difficult = len(label) > 1 and label[-1] in ("0", "1") and is_set(label.pop())
    if not label or (len(label) > 1 and all(map(_is_number, label))):
        raise LabelError(f"{where}: expected corner points and one class, but found {len(cells)} values")
    return Box(class_of(" ".join(label), names, where), enclosing(points, where), where, difficult)


def class_of(label: str, names: dict[int, str], where: str) -> str:
    """Return the class that a row's label names, by its number in `names` or in words."""
    if not _is_number(label):
        return class_name(label, where)
    index = number(label, where)
    if index < 0 or index % 1 or (names and index not in names):
        raise LabelError(f"{where}: {label} is not the number of a class" + (" in the class list" if names else ""))
    return names.get(int(index), str(int(index)))
