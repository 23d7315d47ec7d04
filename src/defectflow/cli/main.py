"""The `defectflow` command."""

import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from defectflow import __version__
from defectflow.cli import (
    data,
    evaluate,
    models,
    monitor,
    predict,
    record,
    research,
    run,
    schedule,
    serve,
    shadow,
    suggest,
    ui,
    watch,
)
from defectflow.cli.installs import is_full, require_full
from defectflow.cli.leaving import silence_exit
from defectflow.cli.output import plain
from defectflow.errors import InputError, ServiceError, without_passwords

FULL_COMMANDS = (
    *(data.init, data.check, data.convert, data.resplit, run.run),
    *(research.search, research.ablate, research.compare, research.recipes),
    *(models.models, models.approve, models.rollback, models.restore, models.verify, models.publish),
    *(evaluate.evaluate, shadow.shadow, schedule.schedule, ui.ui),
)
LINE_COMMANDS = (
    models.pull,
    predict.predict,
    serve.serve,
    monitor.monitor,
    suggest.suggest,
    watch.watch,
    record.record,
)
"""Those that work in the small install too."""
_FULL_NAMES = [command.__name__ for command in FULL_COMMANDS]

app = typer.Typer(
    help="From labelled part photos to a gated, registered defect detector.",
    epilog=None if is_full() else f"This is the small install. The full one adds: {', '.join(_FULL_NAMES)}.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in FULL_COMMANDS:
    app.command(hidden=not is_full())(command)
for line_command in LINE_COMMANDS:
    app.command()(line_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"defectflow {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    if context.invoked_subcommand in _FULL_NAMES:
        require_full(f"'defectflow {context.invoked_subcommand}'")


def main() -> None:
    gc.set_threshold(200_000)  # collecting during the large imports would add a quarter to their time
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not stop a command
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, ServiceError, OSError) as error:
        print(plain(f"Error: {without_passwords(error)}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        silence_exit()
        gc.freeze()  # nor need all those objects be collected on the way out
