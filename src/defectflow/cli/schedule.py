"""The schedule command."""

from typing import Annotated

import typer

from defectflow.cli.output import Overrides, say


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
