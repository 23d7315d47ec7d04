"""CSV, TSV and Excel files as rows of text."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from defectflow.data.formats.columns import is_header
from defectflow.data.formats.documents import as_text
from defectflow.data.formats.entry import MAX_LABEL_BYTES, LabelError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 256
MAX_TITLE_ROWS = 50
_SEPARATORS = ",;\t| "

Rows = Iterable[list[str]]


class Sheet(NamedTuple):
    """A table whose header was found."""

    header: list[str]
    rows: list[tuple[str, list[str]]]
    """Each row below the header that is not empty, after its place in the file."""


def parse_text(data: bytes) -> list[Sheet]:
    """Read a text file as one table or none. Its separator is the one that brings out a header."""
    text = as_text(data)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t")
        try:
            if sheet := _below_header(reader, "row"):
                _require_whole(sheet, text)
                return [sheet]
        except csv.Error as error:
            raise LabelError(f"row {reader.line_num}: {error}") from error
    return []


def _require_whole(sheet: Sheet, text: str) -> None:
    """A row that was cut off after its file would read as a good part's."""
    short = [row for row in sheet.rows if len(row[1]) < len(sheet.header)]
    if short and short == sheet.rows[-1:] and sum(map(bool, short[0][1])) == 1 and not text.endswith(("\n", "\r")):
        raise LabelError(f"the file seems cut off in {short[0][0]}; if it is whole, end that line")


def parse_workbook(data: bytes) -> list[Sheet]:
    """Read the visible sheets of an Excel workbook that have a header. A formula counts by its saved result."""
    import openpyxl  # a tenth of a second, which few datasets need

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_LABEL_BYTES:
                raise LabelError(f"unpacked, the workbook is over the limit of {MAX_LABEL_BYTES // 2**20} MiB")
        sheets = []
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles that it cannot keep
            for page in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                if page.sheet_state == "visible":
                    page.reset_dimensions()
                    sheets.append(_below_header(_as_text(page.values), f"sheet '{page.title}', row"))
    except LabelError:
        raise
    except Exception as error:  # openpyxl lets through whatever its ZIP and XML parsers raise
        raise LabelError("the workbook is damaged, or locked with a password") from error
    return list(filter(None, sheets))


def _as_text(rows: Iterable[tuple[object, ...]]) -> Iterator[list[str]]:
    for row in rows:
        yield ["" if cell is None else str(cell) for cell in row[:MAX_COLUMNS]]


def _below_header(rows: Rows, place: str) -> Sheet | None:
    # Where Excel parts cells by semicolons, it adds those to a file with commas whose second column was filled in.
    numbered = enumerate(([cell.strip().strip(";") for cell in row[:MAX_COLUMNS]] for row in rows), 1)
    header = next((row for _, row in islice(numbered, MAX_TITLE_ROWS) if is_header(row)), None)
    if header is None:
        return None
    body = [(f"{place} {number}", row) for number, row in islice(numbered, MAX_ROWS) if any(row) and row != header]
    if next(numbered, None):
        raise LabelError(f"the table is over the limit of {MAX_ROWS:,} rows")
    return Sheet(header, body)
