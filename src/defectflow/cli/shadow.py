"""The shadow command."""

import logging
import os
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.output import AsJson, Overrides, plain, print_json, print_table, say
from defectflow.cli.result import OUTCOME_COLOURS
from defectflow.cli.sources import opened_registry
from defectflow.cli.suggest import Format
from defectflow.results.shadow import ShadowResult

_NOT_PROMOTED = 3
_QUIET_SECONDS = 10


def shadow(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A record, or a folder of all parts of some time.")],
    labels: Annotated[
        Path, typer.Option(metavar="DIR", help="Where images are handed out, and their labels come back.")
    ] = Path("shadow"),
    tool: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The labelling tool.")
    ] = Format.LABELME,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Settle the challenger on the line's own images, with few labels. Exits with 3 if nothing is promoted."""
    with opened_registry(overrides) as registry:
        from defectflow.steps import shadow as step

        _show_progress()
        result = step.shadow(registry, source, labels, tool.value)
    if as_json:
        print_json(result)
    else:
        _print(result)
    raise typer.Exit(0 if result.outcome == "promoted" else _NOT_PROMOTED)


class _Progress(logging.Handler):
    """Prints warnings at once, and how far the work has come every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_at = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or record.created >= self._printed_at + _QUIET_SECONDS:
            self._printed_at = record.created
            typer.echo(plain(record.getMessage()), err=True)


def _show_progress() -> None:
    logger = logging.getLogger("defectflow.progress")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Progress())


def _print(result: ShadowResult) -> None:
    counts = result.counts
    for note in result.notes:
        say(note)
    row = [counts.parts, counts.disputed, counts.asked, counts.labelled, counts.defective]
    print_table(["Parts", "Disputed", "Labels asked for", "Labelled", "Of those defective"], [row])
    title, advice = _title_and_advice(result)
    say(f"{result.outcome}: {title}.", OUTCOME_COLOURS[result.outcome])
    for reason in result.reasons:
        say(f"  {reason}")
    say(f"Next: {advice}")


def _title_and_advice(result: ShadowResult) -> tuple[str, str]:
    version = f"version {result.version}"
    if result.outcome == "promoted":
        return f"{version} became champion", "defectflow pull DIR"
    if result.outcome == "rejected":
        advice = f"copy {_shown(Path(result.folder))} into data/ with its labels, and defectflow run"
        return f"{version} is challenger no more, and version {result.compared_with} stays champion", advice
    if result.to_label:
        folder = Path(result.folder)
        rounds = sorted({folder / Path(path).relative_to(folder).parts[0] for path in result.to_label})
        advice = (
            f"label the images in {' and '.join(map(_shown, rounds))}, and run this again. "
            "OK or NG in verdicts.csv is enough, and the README.md there says how to draw boxes instead."
        )
        return f"{version} waits for {len(result.to_label):,} labels", advice
    approval = f"to ship it on your own authority, defectflow approve {result.version} --reason ..."
    return f"{version} stays challenger", f"see the reasons above; {approval}"


def _shown(path: Path) -> str:
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))
