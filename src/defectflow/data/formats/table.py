"""Tables with a row for each box, or for each verdict."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from defectflow.data.examples import ONE_CLASS
from defectflow.data.formats.columns import Columns, find_columns, is_evaluation, verdict_asked
from defectflow.data.formats.entry import (
    Box,
    Corners,
    Entry,
    LabelError,
    answer_of,
    are_fractions,
    centred,
    class_name,
    enclosing,
    fold,
    number,
    stored_size,
)
from defectflow.data.formats.sheets import Sheet
from defectflow.data.verdicts import verdict_named

Row = tuple[str, list[str]]

_EMPTY = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_VAGUE_TITLE = re.compile(r"type|name|category|tag")


def recognises(sheets: list[Sheet]) -> bool:
    """Tell whether a file holds a table under a header that makes sense."""
    return bool(sheets)


def read(source: str, sheets: list[Sheet]) -> Iterator[Entry]:
    """Yield an entry for each image that the rows name."""
    for sheet in sheets:
        if is_evaluation(sheet.header):
            continue
        columns = _columns(sheet)
        images: dict[str | None, list[Row]] = defaultdict(list)
        for where, cells in sheet.rows:
            padded = cells + [""] * (len(sheet.header) - len(cells))
            file = None if columns.file is None else padded[columns.file]
            if any(cells[len(sheet.header) :]):
                raise LabelError(f"{where} has more cells than the header; put a cell with a separator in quotes")
            if file == "" and any(re.search(r"\d", padded[column]) for column in columns.box):
                raise LabelError(f"{where} has a box and no file; repeat the file in each row, and merge no cells")
            if file != "":
                images[file].append((where, padded))
        entries = [_entry(source, file, rows, columns) for file, rows in images.items()]
        relative = are_fractions(box for entry in entries for box in entry.boxes)
        yield from (replace(entry, relative=True) if relative else entry for entry in entries)


def _columns(sheet: Sheet) -> Columns:
    """The columns by their names, corrected by what they hold."""

    def held(column: int) -> set[str]:
        return {
            fold(_narrow(cell)) for cell in {cells[column] for _, cells in sheet.rows if column < len(cells)}
        } - _EMPTY

    columns = find_columns(sheet.header)
    if columns.verdict is not None and columns.name is None and not held(columns.verdict):
        return columns  # a form that nobody has filled in yet
    if columns.verdict is not None and not any(
        verdict_named(word) or answer_of(word) is not None for word in held(columns.verdict)
    ):
        columns = replace(columns, verdict=None)  # a status such as "reviewed"
    if columns.name is not None and columns.verdict is None and not columns.box:
        title = sheet.header[columns.name]
        words = held(columns.name)
        if verdict_asked(title) and all(answer_of(word) is not None for word in words):
            columns = replace(columns, name=None, verdict=columns.name, question=verdict_asked(title))
        elif any(answer_of(word) is not None or word.isdecimal() for word in words):
            raise LabelError(_unasked(title))
        elif _VAGUE_TITLE.fullmatch(fold(title)) and not any(map(verdict_named, words)):
            raise LabelError(f"the column '{title}' may describe the part or a defect; rename it to defect if it does")
    if not columns.box and columns.name is None and columns.verdict is None:
        raise LabelError("no column holds boxes, or verdicts such as OK and NG")
    if columns.verdict is not None and not (
        columns.box or columns.question or any(map(verdict_named, held(columns.verdict)))
    ):
        raise LabelError(_unasked(sheet.header[columns.verdict]))
    if columns.verdict is not None:
        _require_one_verdict(sheet, columns.verdict, columns.name)
    _require_plain_numbers({cell for column in columns.box for cell in held(column)})
    return columns


def _require_one_verdict(sheet: Sheet, chosen: int, name: int | None) -> None:
    """Refuse a second column of verdicts that is stricter than the chosen one, as a person's beside a machine's."""

    def verdict(cells: list[str], column: int) -> str | None:
        cell = _narrow(cells[column]) if column < len(cells) else ""
        return _answered(cell, questions[column])

    questions = [verdict_asked(title[:80]) for title in sheet.header]
    passed = [row for row in sheet.rows if verdict(row[1], chosen) == "OK"]
    for column in range(len(sheet.header)):
        stricter = next((where for where, cells in passed if verdict(cells, column) == "NG"), None)
        if stricter and column != name:
            raise LabelError(
                f"the columns '{sheet.header[chosen]}' and '{sheet.header[column]:.40}' disagree in {stricter}; "
                "remove the one that is not the label"
            )


def _answered(cell: str, question: str | None) -> str | None:
    """The verdict in a cell. `question` is the one that a yes gives in its column."""
    answer = answer_of(cell) if question else None
    if answer is None:
        return verdict_named(cell)
    return "NG" if answer == (question == "NG") else "OK"


def _narrow(cell: str) -> str:
    """A cell without the full-width letters and digits that East Asian keyboards type."""
    return unicodedata.normalize("NFKC", cell)


def _unasked(title: str) -> str:
    return (
        f"the column '{title}' does not say which of its values means a defect; "
        "write OK and NG, or rename it to defective or good, whichever 1 or yes means"
    )


def _require_plain_numbers(cells: set[str]) -> None:
    """Refuse 1,234 where it stands only among whole numbers under 1,000."""
    grouped = sorted(filter(_GROUPED.fullmatch, cells))
    others = cells.difference(grouped)
    if grouped and others and all(cell.isdecimal() and len(cell) < 4 for cell in others) and others - {"0", "1"}:
        raise LabelError(f"{grouped[0]} may have a decimal mark or a thousands separator; save it without the latter")


def _entry(source: str, file: str | None, rows: list[Row], columns: Columns) -> Entry:
    first = rows[0][1]
    size = stored_size(first[columns.size[0]], first[columns.size[1]]) if columns.size else None
    split = None if columns.split is None else first[columns.split]
    entry = Entry(source, "table", image=file, sidecar=file is None, size=size, split=split)
    boxes = []
    tags: list[str] = []
    try:
        for where, cells in rows:
            name = None if columns.name is None or fold(cells[columns.name]) in _EMPTY else cells[columns.name]
            verdict = _verdict(cells, columns, where)
            if corners := _corners(cells, columns, where):
                boxes.append(Box(ONE_CLASS if columns.name is None else class_name(name, where), corners, where))
                name = None
            tags += [name] if name and verdict != "OK" else filter(None, [verdict, name])
    except LabelError as error:
        return replace(entry, fault=str(error))
    if not (columns.box or tags):
        if columns.name is not None and fold(first[columns.name]) == "none":
            return replace(entry, tags=["OK"])
        return replace(entry, fault=f"{rows[0][0]} gives no verdict", pending=True)
    return replace(entry, boxes=boxes, tags=list(dict.fromkeys(tags)))


def _verdict(cells: list[str], columns: Columns, where: str) -> str | None:
    if columns.verdict is None or fold(cells[columns.verdict]) in _EMPTY:
        return None
    cell = _narrow(cells[columns.verdict])
    if verdict := _answered(cell, columns.question):
        return verdict
    if any(cells[column] for column in columns.box):
        return None
    raise LabelError(f"{where}: '{cell:.40}' is neither OK nor NG")


def _corners(cells: list[str], columns: Columns, where: str) -> Corners | None:
    written = [_narrow(cells[column]) for column in columns.box]
    if all(cell.lower() in _EMPTY for cell in written):
        return None
    values = [number(cell or None, where) for cell in written]
    if not any(values) and (columns.name is None or verdict_named(cells[columns.name] or "OK") == "OK"):
        return None  # zeros stand in for a good part's box
    if len(values) > 4:
        return enclosing(values, where)
    a, b, c, d = values
    if columns.geometry == "centre and size":
        return centred(a, b, c, d)
    return (a, b, c, d) if columns.geometry == "corners" else (a, b, a + c, b + d)
