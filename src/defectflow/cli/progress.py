"""While a flow runs, people see its progress and everything else goes to a log file."""

import logging
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from defectflow.cli.output import plain
from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow_flows.support.server import embedded_server

_MIN_FREE = 50e6  # bytes
_QUIET_SECONDS = 60


class _Display(logging.Handler):
    """A bar for each step on a terminal; elsewhere, a line for each step, and each tenth or minute of training."""

    def __init__(self, bars: Progress) -> None:
        super().__init__()
        self._bars = bars
        self._tenths = -1
        self._printed_at = 0.0
        self._task = bars.add_task("start", total=None, note="")

    def emit(self, record: logging.LogRecord) -> None:
        message = plain(record.getMessage())
        step = vars(record).get("step")
        done = vars(record).get("done")
        if step is not None:
            self.finish()
            self._task = self._bars.add_task(step, total=None, note="")
            self._tenths = -1
            message = f"{step}..."
        elif done is not None:
            self._bars.update(self._task, total=1, completed=done, note=message)
            # The share stands still, or falls, while the end of an open-ended training moves away.
            if int(done * 10) <= self._tenths and record.created < self._printed_at + _QUIET_SECONDS:
                return
            self._printed_at = record.created
            self._tenths = int(done * 10)
            message = f"  {done:.0%}, {message}"
        if self._bars.disable or (step is None and done is None):
            self._bars.console.print(message)

    def finish(self) -> None:
        self._bars.update(self._task, total=1, completed=1)


@contextmanager
def running_flow(project: Project) -> Iterator[None]:
    """Give the flow in the block a Prefect server and a progress display, and explain any failure."""
    log = project.state / "run.log"
    _require_room(project)
    try:
        with _showing_progress(log), embedded_server(project.state / "prefect"):
            from defectflow_flows.support.housekeeping import tagged

            with tagged(project):
                yield
    except InputError:
        raise
    except Exception as error:
        _require_room(project)  # each library has its own words for a full disk, and few of them are clear
        if isinstance(error, ServiceError):
            raise
        raise ServiceError(f"{type(error).__name__}: {error}\nThe details are in {log}") from error


def _require_room(project: Project) -> None:
    free = shutil.disk_usage(project.state).free
    if free < _MIN_FREE:
        raise ServiceError(
            f"The disk of {project.root} is full: {free / 1e6:.0f} MB are left. "
            "Make room and run again; finished training is kept."
        )


@contextmanager
def _showing_progress(log: Path) -> Iterator[None]:
    with _diverted(log) as terminal:
        console = Console(file=terminal, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = (
            TextColumn("{task.description}"),
            BarColumn(24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}"),
        )
        quiet = {"redirect_stdout": False, "redirect_stderr": False, "disable": not console.is_terminal}
        with Progress(*columns, console=console, refresh_per_second=2, **quiet) as bars:  # type: ignore[arg-type]
            logger = logging.getLogger("defectflow.progress")
            display = _Display(bars)
            logger.setLevel(logging.INFO)
            logger.addHandler(display)
            try:
                yield
                display.finish()
            finally:
                logger.removeHandler(display)


@contextmanager
def _diverted(log: Path) -> Iterator[TextIO]:
    """Point the standard streams at `log`, for native code and child processes too. Yields the real stderr."""
    saved = {number: os.dup(number) for number in (1, 2)}
    with log.open("w") as file, os.fdopen(os.dup(2), "w", errors="replace") as terminal:
        for number in saved:
            os.dup2(file.fileno(), number)
        try:
            yield terminal
        except Exception:
            traceback.print_exc()
            raise
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for number, original in saved.items():
                os.dup2(original, number)
                os.close(original)
