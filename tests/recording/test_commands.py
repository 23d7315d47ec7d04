"""`predict --record`, and looking up and exporting with `record`."""

import csv
import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from typer.testing import CliRunner

from defectflow.cli.main import app
from defectflow.errors import InputError, ServiceError
from defectflow.recording import recorder, table
from tests.runtime.small_model import BRIGHT, DARK, write_small_model


@pytest.fixture(autouse=True)
def _line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_small_model(Path("model"))
    Path("in").mkdir()
    Path("in/bad.png").write_bytes(BRIGHT)
    Path("in/good.png").write_bytes(DARK)


def call(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def lines(*arguments):
    return [json.loads(line) for line in call(*arguments, "--json").stdout.splitlines()]


def test_a_returned_part_is_found_with_what_predict_said_and_its_image():
    said = lines("predict", "model", "in")
    assert lines("predict", "model", "in", "--record", "in/kept", "--part-id", "SN7", "--station", "A") == said
    assert lines("predict", "model", "in", "--record", "in/kept") == said
    rows = lines("record", "in/kept", " sn7")
    assert [{key: row[key] for key in said[0]} for row in rows] == said
    assert Path(rows[0]["image"]).read_bytes() == BRIGHT
    shown = call("record", "in/kept", "bad.png", "--station", "a").stdout
    assert all(text in shown for text in ("NG ", "SN7", "dent 0.98", "small version 1", rows[0]["image"], "1 part."))
    today = rows[0]["time"][:10]
    assert len(lines("record", "in/kept", "--since", today, "--until", rows[-1]["time"][:10], "--verdict", "ok")) >= 1
    assert lines("record", "in/kept", "--until", f"{today} 00:00") == []
    assert "4 parts; these are the newest 3." in call("record", "in/kept", "--last", "3").stdout


def test_an_id_is_found_without_the_line_end_that_a_scanner_added():
    call("predict", "model", "in/bad.png", "--record", "kept", "--part-id", "SN7\r", "--station", "A ")
    assert [row["part_id"] for row in lines("record", "kept", "SN7", "--station", " A")] == ["SN7"]


def test_a_second_writer_keeps_to_the_limit_that_the_record_was_given(monkeypatch):
    monkeypatch.setattr("defectflow.recording.kept_images.LIMIT", 10**6)
    Path("in/bad.png").write_bytes(BRIGHT + bytes(600_000))
    for limit, kept in ((["--record-limit", "5MB"], 1), ([], 2), (["--record-limit", "1MB"], 1)):
        call("predict", "model", "in/bad.png", "--record", "kept", *limit)
        assert len(list(Path("kept").rglob("*.png"))) == kept


@pytest.mark.parametrize(
    ("text", "in_csv"),
    [
        ("=1+1", "'=1+1"),
        ("-2+3", "'-2+3"),
        ("a;@SUM(A1)", "a;'@SUM(A1)"),
        *((text, text) for text in ("00123", '气孔,"1"\n2', "<r>&</r>", "https://a.invalid")),
    ],
)
def test_a_users_text_stays_text_in_a_spreadsheet(text, in_csv):
    call("predict", "model", "in/bad.png", "--record", "kept", f"--part-id={text}")
    call("record", "kept", "--export", "parts.xlsx")
    header, cells = openpyxl.load_workbook("parts.xlsx").active.rows
    row = {title.value: cell for title, cell in zip(header, cells, strict=True)}
    assert (row["part_id"].value, row["part_id"].data_type, row["part_id"].hyperlink) == (text, "s", None)
    assert (row["defect"].value, row["score"].value, type(row["time"].value)) == ("dent", 0.9804, datetime)
    call("record", "kept", "--export", "parts.CSV")
    with Path("parts.CSV").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["part_id"] == in_csv


def test_predict_gives_every_verdict_beside_a_locked_record_and_then_fails(monkeypatch):
    said = call("predict", "model", "in", "--record", "kept").stdout
    monkeypatch.setattr(recorder, "CLOSING_SECONDS", 0.05)
    monkeypatch.setattr("defectflow.recording.writer._PATIENCE", 0.01)
    with closing(sqlite3.connect("kept/record.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        done = CliRunner().invoke(app, ["predict", "model", "in", "--record", "kept"])
    assert done.stdout == said
    assert "lacks 2 rows" in done.stderr
    assert isinstance(done.exception, ServiceError) and "locked" in str(done.exception)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict model in --station A", "--station needs --record"),
        ("predict model in --record-limit 1GB", "--record-limit needs --record"),
        ("predict model in --record kept --record-limit 500", "with a unit"),
        ("predict model in --record kept --record-limit 1,5GB", "with a unit"),
        ("predict model in --record kept --record-sample 5", "from 0 to 1"),
        ("predict model in --record kept --record-sample nan", "from 0 to 1"),
        ("predict model in --record in/bad.png", "is a file"),
        ("predict model in --record in", "of its own"),
        ("record in", "not a record"),
        ("record kept nobody", "No part"),
        ("record kept --since 01/02/2027", "such as 2027-01-31"),
        ("record kept --verdict bad", "OK, NG"),
        ("record kept --export parts.xls", r"\.xlsx or \.csv"),
        ("record kept --export parts.xlsx", "A sheet holds"),
        ("watch model nowhere", "does not exist"),
        ("watch model", "MODEL_DIR and INBOX"),
        ("watch model in --verdicts in", "of their own"),
        ("watch in model", "not a model folder"),
    ],
)
def test_a_wrong_argument_is_named(monkeypatch, arguments, message):
    monkeypatch.setattr(table, "MAX_SHEET_ROWS", 1)
    if arguments.startswith("record kept"):
        call("predict", "model", "in", "--record", "kept")
    with pytest.raises(InputError, match=message):
        call(*arguments.split())
