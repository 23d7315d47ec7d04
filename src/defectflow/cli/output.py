"""What the commands share: their options, and how they print."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

from defectflow.results import to_json
from defectflow.results.figures import FIGURES

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting of params.yaml. The value is YAML."),
]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL_DIR", help="A folder made by 'defectflow pull'.")]
RecordFolder = Annotated[Path, typer.Argument(metavar="RECORD_DIR", help="A folder that --record has written.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
_USUAL_FIGURES = ("map50", "map50_95", "accuracy", "escape_rate", "overkill_rate")


def plain(text: object) -> str:
    """Return a text without the control characters through which a name could command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text))


def quoted(argument: object) -> str:
    """Write an argument of a suggested command so that it can be pasted into this system's shell."""
    text = str(argument)
    if sys.platform == "win32":  # cmd takes single quotes for part of the name
        return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'
    return shlex.quote(text)


def say(text: str = "", colour: str | None = None) -> None:
    """Print a line for people."""
    typer.secho(plain(text), fg=colour)


def print_json(result: object) -> None:
    """Print a record, or a list of records, as one line of JSON."""
    print(json.dumps(to_json(result), allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table for people. Cells wrap between words only, and nothing in them is read as markup."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table

    cells = [[plain(cell) for cell in row] for row in rows]
    table = Table(box=None, padding=(0, 2, 0, 0))
    for title, *column in zip_longest(header, *cells, fillvalue=""):
        words = " ".join([title, *column]).split()
        table.add_column(title, min_width=max(map(cell_len, words), default=0))
    for row in cells:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print("", table, "", crop=False)


def figures(
    test: Mapping[str, float | None], keys: Sequence[str] = _USUAL_FIGURES, missing: str = "not measurable"
) -> dict[str, str]:
    """Format a test's headline figures, and return them by their titles."""
    return {
        FIGURES[key].title: missing if test.get(key) is None else format(test[key], FIGURES[key].style) for key in keys
    }


def telling_figures(tests: Sequence[Mapping[str, float | None]]) -> list[str]:
    """Choose the keys for a table of these tests: AUROC where one has no mAP, and the review rate if one has any."""
    has_map = [test.get("map50") is not None for test in tests]
    return [
        *(["map50", "map50_95"] if any(has_map) else []),
        *([] if all(has_map) else ["auroc"]),
        *("accuracy", "escape_rate", "overkill_rate"),
        *(["review_rate"] if any(test.get("review_rate") is not None for test in tests) else []),
    ]
