"""A record's parts as JSON, and as the rows of a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from defectflow.errors import InputError
from defectflow.files import staged
from defectflow.recording.entries import local_time
from defectflow.recording.reader import Part
from defectflow.runtime.records import InspectionRecord
from defectflow.runtime.wording import findings

MAX_SHEET_ROWS = 2**20 - 1
"""What a sheet of Excel holds below its header."""
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+@-])")  # also where another country's Excel would begin a cell


class PartRecord(InspectionRecord):
    """The JSON form of a recorded part."""

    number: int
    time: str
    file: str | None
    part_id: str | None
    station: str | None
    model: str | None
    version: int | None
    checksum: str
    milliseconds: float
    image: str | None


class SheetRow(NamedTuple):
    """One part in a spreadsheet. `defect` and `score` are those of the highest detection that counted."""

    number: int
    time: datetime
    part_id: str | None
    station: str | None
    file: str | None
    verdict: str
    defect: str | None
    score: float | None
    findings: str
    model: str | None
    version: int | None
    checksum: str
    milliseconds: float
    image: str | None


def part_record(part: Part) -> PartRecord:
    return {
        "number": part.number,
        "time": local_time(part.time),
        "file": part.file,
        "part_id": part.part_id,
        "station": part.station,
        **part.result,
        "model": part.model.name,
        "version": part.model.version,
        "checksum": part.model.checksum,
        "milliseconds": part.milliseconds,
        "image": str(part.image) if part.image else None,
    }


def export(parts: Iterable[Part], count: int, path: Path) -> None:
    """Write `count` parts to a .csv or .xlsx file, in level memory."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".xlsx") or path.is_dir():
        raise InputError(f"Cannot export to {path}: name a file that ends in .xlsx or .csv.")
    if suffix == ".xlsx" and count > MAX_SHEET_ROWS:
        raise InputError(f"A sheet holds {MAX_SHEET_ROWS:,} parts, not {count:,}. Give --since, or export to .csv.")
    with staged(path) as draft:
        (_write_csv if suffix == ".csv" else _write_workbook)(map(_sheet_row, parts), draft)


def _sheet_row(part: Part) -> SheetRow:
    top = next((each for each in part.result["detections"] if each.get("counted", True)), None)
    return SheetRow(
        number=part.number,
        time=datetime.fromtimestamp(part.time),
        part_id=part.part_id,
        station=part.station,
        file=part.file,
        verdict=part.verdict,
        defect=top["class"] if top else None,
        score=round(top["score"], 4) if top else None,
        findings=findings(part.result, most=None),
        model=part.model.name,
        version=part.model.version,
        checksum=part.model.checksum,
        milliseconds=part.milliseconds,
        image=str(part.image) if part.image else None,
    )


def _write_csv(rows: Iterable[SheetRow], path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(SheetRow._fields)
        writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: object) -> object:
    """A text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def _write_workbook(rows: Iterable[SheetRow], path: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "use_zip64": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet("parts")
        sheet.set_column(1, 4, 20)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, SheetRow._fields)
        for line, row in enumerate(rows, 1):
            for column, value in enumerate(row):
                if not isinstance(value, str):
                    sheet.write(line, column, value)
                elif value.startswith("<r>"):  # in one piece, the library would take it for its own XML
                    sheet.write_rich_string(line, column, value[0], value[1], value[2:])
                elif value:
                    sheet.write_string(line, column, value)
