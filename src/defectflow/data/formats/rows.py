"""Text files with a row for each box: YOLO's fractions, or corner points in pixels."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from defectflow.data.formats.entry import Box, Entry, LabelError, centred, enclosing, is_set, number

Layout = Literal["yolo", "class first", "class last"]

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


def find_layout(rows: Iterable[Row]) -> Layout:
    """Decide on one layout for all rows of a dataset, since one row of numbers can be read in several ways."""
    full = [row.cells for row in rows if len(row.cells) >= 5]
    in_pixels = sum(any(_is_number(cell) and abs(number(cell, "")) > 1.5 for cell in cells[1:]) for cells in full)
    if 2 * in_pixels <= len(full):
        return "yolo"

    def how_like_a_class(column: int) -> float:
        """Words are most like classes, then small whole numbers."""
        cells = [row[min(column, len(row) - 1)] for row in full]
        if 2 * sum(map(_is_number, cells)) < len(cells):
            return 1.0
        return -max(number(cell, "") + 1e6 * (number(cell, "") % 1) for cell in cells if _is_number(cell))

    return "class first" if how_like_a_class(0) > how_like_a_class(8) else "class last"


def read(source: str, rows: list[Row], layout: Layout, names: dict[int, str]) -> Entry:
    """Make the entry of one text file. `names` gives the classes by number."""
    if layout == "yolo":
        return Entry(source, "yolo", [_yolo_box(row, names) for row in rows], relative=True)
    return Entry(source, "corners", [_corner_box(row, layout, names) for row in rows])


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _yolo_box(row: Row, names: dict[int, str]) -> Box:
    where, (label, *cells) = row
    if len(cells) in (4, 5):  # a fifth value is a confidence
        corners = centred(*[number(cell, where) for cell in cells][:4])
    elif len(cells) >= 6 and len(cells) % 2 == 0:
        corners = enclosing(cells, where)
    else:
        raise LabelError(f"{where}: a class must be followed by 4 numbers or a polygon, not by {len(cells)} values")
    return Box(_name(label, names, where), corners, where)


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
    return Box(_name(" ".join(label), names, where), enclosing(points, where), where, difficult)


def _name(label: str, names: dict[int, str], where: str) -> str:
    if not _is_number(label):
        return label
    index = number(label, where)
    if index < 0 or index % 1 or (names and index not in names):
        raise LabelError(f"{where}: {label} is not the number of a class" + (" in the class list" if names else ""))
    return names.get(int(index), str(int(index)))
