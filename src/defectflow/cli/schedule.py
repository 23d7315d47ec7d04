"""The schedule command, and the schedule of `monitor --cron`."""

from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.output import Overrides, say
from defectflow.errors import ServiceError


def schedule(
    cron: Annotated[str, typer.Option(help='When to run, such as "0 2 * * *".')],
    timezone: Annotated[str | None, typer.Option(help="Such as Europe/Berlin. By default, this machine's.")] = None,
    overrides: Overrides = None,
) -> None:
    """Retrain on a schedule whenever something has changed, until Ctrl-C."""
    from defectflow.config.timetable import Timetable
    from defectflow.project import Project
    from defectflow.steps.notify import webhook
    from defectflow.steps.preflight import require_trainable
    from defectflow_flows.support.server import embedded_server

    project = Project.open(".", overrides or ())
    require_trainable(project)
    timetable = Timetable.of(cron, timezone)
    webhook()  # so that a slip in it shows now, and not at night
    with project.lock("schedule"), embedded_server(project.state / "prefect", scheduling=True):
        from defectflow_flows import scheduling
        from defectflow_flows.support.ticks import next_tick

        say(f"The next run of {project.params.model.name} is at {next_tick(timetable):%Y-%m-%d %H:%M %Z}.")
        scheduling.serve(project, timetable, overrides)


def schedule_monitor(folder: Path, cron: str, timezone: str | None, page: Path | None, since: float | None) -> None:
    """Check a record for drift on a schedule, until Ctrl-C."""
    from filelock import FileLock, Timeout
    from platformdirs import user_state_path

    from defectflow.config.timetable import Timetable
    from defectflow.steps import notify
    from defectflow.steps.monitor import monitor, record_key
    from defectflow.steps.preflight import require_unix
    from defectflow_flows.support.server import embedded_server

    require_unix("monitor --cron")
    timetable = Timetable.of(cron, timezone)
    if notify.webhook() is None:
        say(f"{notify.VARIABLE} is not set, so drift shows only on the page.", "yellow")
    say(monitor(folder, page, since).summary)  # so that a slip shows now, and not at night
    home = user_state_path("defectflow", ensure_exists=True) / f"monitor-{record_key(folder)}"  # a record may be remote
    try:
        with FileLock(home.with_suffix(".lock"), timeout=0), embedded_server(home, scheduling=True):
            from defectflow_flows import monitoring
            from defectflow_flows.support.ticks import next_tick

            say(f"The next check is at {next_tick(timetable):%Y-%m-%d %H:%M %Z}.")
            monitoring.serve(folder.resolve(), timetable, page.resolve() if page else None, since)
    except Timeout as error:
        raise ServiceError(f"Another process already checks {folder} on a schedule.") from error
