"""Unattended retraining: the release flow as a Prefect deployment, with its outcome sent to a webhook."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import FlowRun, State
from prefect.logging import get_logger
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from defectflow.config.timetable import Timetable
from defectflow.errors import ServiceError
from defectflow.project import Project
from defectflow.steps import notify
from defectflow_flows.steps import Steps


def _report_crash(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """Prefect calls this from the schedule's own process when a run's process dies."""
    _send(notify.failure_message(flow_run.parameters["model"], state.message))


@flow(name="defectflow-scheduled-run", persist_result=False, on_crashed=[_report_crash])
def scheduled_run(model: str, folder: str | Path, overrides: list[str] | None = None) -> dict[str, Any]:
    """It waits for a run that someone started by hand. `model` names it even if params.yaml can no longer be read."""
    try:
        from defectflow_flows import release  # the process that only waits for the time needs no torch

        with Project.open(folder, overrides or ()).lock("run", seconds=-1):
            result = release.run.fn(folder, overrides)
    except Exception as error:
        _send(notify.failure_message(model, error))
        raise
    _send(notify.outcome_message(model, result))
    return result


def serve(project: Project, timetable: Timetable, overrides: list[str] | None) -> None:
    """One run at a time, each in a process of its own, until Ctrl-C."""
    scheduled_run.serve(
        name=f"{project.params.model.name} ({project.place})",
        schedule=Cron(timetable.cron, timezone=timetable.timezone),
        parameters={"model": project.params.model.name, "folder": str(project.root), "overrides": overrides},
        tags=[project.place],
        limit=1,
        print_starting_message=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _send(message: dict[str, Any]) -> None:
    """A webhook that fails changes nothing about the run."""
    if notify.webhook():
        try:
            Steps()(notify.notify, message)
        except ServiceError as error:
            get_logger("flow_runs").error("%s", error)
