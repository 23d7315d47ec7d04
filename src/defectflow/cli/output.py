"""What the commands share: their options, and how they print."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting of params.yaml. The value is YAML."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON only.")]


def plain(text: object) -> str:
    """Without the control characters through which a file or class name could command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text))


def say(text: str = "", colour: str | None = None) -> None:
    typer.secho(plain(text), fg=colour)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in header), box=None, padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*map(plain, row))
    Console(markup=False, emoji=False, highlight=False).print("", table, "")


def figures(test: dict[str, Any]) -> dict[str, str]:
    """The headline figures under their titles."""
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
