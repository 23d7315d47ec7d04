"""What the commands share: their options, and how they print."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import typer

from defectflow.results import to_json

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting of params.yaml. The value is YAML."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON only.")]


def plain(text: object) -> str:
    """Return a text without the control characters through which a name could command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text))


def say(text: str = "", colour: str | None = None) -> None:
    """Print a line for people."""
    typer.secho(plain(text), fg=colour)


def print_json(result: object) -> None:
    """Print a record, or a list of records, as one line of JSON."""
    print(json.dumps(to_json(result), allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table for people. Nothing in it is read as markup."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in header), box=None, padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*map(plain, row))
    Console(markup=False, emoji=False, highlight=False).print("", table, "")


def figures(test: Mapping[str, float | None]) -> dict[str, str]:
    """Format a test's headline figures, and return them by their titles."""
    styles = {
        "map50": ("mAP50", ".3f"),
        "map50_95": ("mAP50-95", ".3f"),
        "accuracy": ("Accuracy", ".1%"),
        "escape_rate": ("Escapes", ".1%"),
        "overkill_rate": ("Overkill", ".1%"),
    }
    return {
        title: "not measurable" if test.get(key) is None else format(test[key], style)
        for key, (title, style) in styles.items()
    }
