"""The monitor command."""

from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.installs import require_full
from defectflow.cli.output import AsJson, RecordFolder, print_json, print_table, say
from defectflow.cli.record import parse_time
from defectflow.errors import InputError
from defectflow.results.drift import TITLES, DriftResult, clock

_DRIFTED = 3


def monitor(
    folder: RecordFolder,
    page: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write the page, if not in RECORD_DIR/monitor.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Take the line to begin then, such as '2027-01-31 06:00'.")
    ] = None,
    notifies: Annotated[bool, typer.Option("--notify", help="Tell the webhook of each episode, once.")] = False,
    cron: Annotated[
        str | None, typer.Option(help='Check and notify on this schedule, such as "0 * * * *", until Ctrl-C.')
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="Of --cron. By default, this machine's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether the line has drifted from what the model learned, since when and how. Exits with 3 if it has."""
    from defectflow.steps import alert, notify
    from defectflow.steps import monitor as step

    start = parse_time(since, "--since")
    if notifies and notify.webhook() is None:
        raise InputError(f"--notify needs the webhook's URL in {notify.VARIABLE}.")
    if cron is not None:
        if as_json:
            raise InputError("--cron prints no result, so it takes no --json.")
        require_full("monitor --cron", "With the system's own scheduler, 'monitor --notify' does the same.")
        from defectflow.cli.schedule import schedule_monitor

        schedule_monitor(folder, cron, timezone, page, start)
        return
    if timezone is not None:
        raise InputError("--timezone needs --cron.")

    result = step.monitor(folder, page, start)
    if as_json:
        print_json(result)
    else:
        _print(result)
    if notifies:
        alert.alert(folder, result)
    if result.drift:
        raise typer.Exit(_DRIFTED)


def _print(result: DriftResult) -> None:
    say(result.summary, "red" if result.drift else "green" if result.enough_parts else "yellow")
    if result.enough_parts:
        rows = [(TITLES[each.name], clock(each.since) if each.since else "", each.summary) for each in result.signals]
        print_table(("Signal", "Drifted since", ""), rows)
    say(f"Page: {result.report}" if result.report else str(result.report_error))
