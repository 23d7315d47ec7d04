"""Unattended retraining: the release flow as a Prefect deployment, with its outcome sent to a webhook."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import PrefectException
from prefect.logging import get_logger
from prefect.runtime import flow_run as current_run
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from defectflow.config.timetable import Timetable
from defectflow.errors import ServiceError
from defectflow.project import Project
from defectflow.results import JsonObject, to_json
from defectflow.results.webhook import Message
from defectflow.steps import notify
from defectflow_flows.support.leftovers import close_killed_runs
from defectflow_flows.support.naming import name_run
from defectflow_flows.support.ticks import skip_missed_ticks

_REPORTED = "reported"


def _report_crash(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    _report_failure(flow_run.parameters["model"], state.message, "crashed", flow_run.id)


def _report_cancellation(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    if _is_reported(flow_run.id):  # its work was over, and only its process had yet to end
        return
    cause = "It was cancelled, or its schedule was stopped."
    _report_failure(flow_run.parameters["model"], cause, "cancelled", flow_run.id)


@flow(
    name="defectflow-scheduled-run",
    flow_run_name="{model}: waiting",
    persist_result=False,
    on_crashed=[_report_crash],
    on_cancellation=[_report_cancellation],
)
def scheduled_run(model: str, folder: str | Path, overrides: list[str] | None = None) -> JsonObject:
    """Run the release flow once no other run holds the project, and tell the webhook how it ended.

    `model` names the run even if params.yaml can no longer be read.
    """
    try:
        skip_missed_ticks(model)  # also where the project cannot be opened, or each of them would say so
        from defectflow_flows import release  # the process that only waits for the time needs no torch

        with Project.open(folder, overrides or ()).lock("run", seconds=-1):
            skip_missed_ticks(model)  # those that passed during the wait
            result = release.release(Project.open(folder, overrides or ()))  # as it is after the wait
        message = notify.outcome_message(model, result)
    except Exception as error:
        _report_failure(model, error, "failed")
        _mark_reported()
        raise
    _send(message)
    _mark_reported()
    return to_json(result)


def serve(project: Project, timetable: Timetable, overrides: list[str] | None) -> None:
    """Start one run at a time, each in a process of its own, until Ctrl-C. Call it with the schedule lock held."""
    model = project.params.model.name
    try:
        if close_killed_runs(project, scheduled=True):
            _send(notify.failure_message(model, "Its schedule was killed while it ran, and has now started again."))
        scheduled_run.serve(
            name=f"{model} ({project.place})",
            schedule=Cron(timetable.cron, timezone=timetable.timezone),
            parameters={"model": model, "folder": str(project.root), "overrides": overrides},
            tags=[project.place],
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except Exception as error:
        cause = f"The schedule has stopped, since Prefect failed: {type(error).__name__}: {error}"
        _send(notify.failure_message(model, cause))
        raise ServiceError(cause) from error


def _report_failure(model: str, cause: object, outcome: str, run_id: UUID | None = None) -> None:
    _send(notify.failure_message(model, cause))
    name_run(model, outcome, run_id)


def _mark_reported() -> None:
    """Tag the current run, so that stopping the schedule as it ends sends no second message."""
    with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
        client.update_flow_run(current_run.id, tags=[*current_run.tags, _REPORTED])


def _is_reported(run_id: UUID) -> bool:
    with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
        return _REPORTED in client.read_flow_run(run_id).tags
    return False


def _send(message: Message) -> None:
    """A webhook that fails changes nothing about the run. It is no Prefect task, since Prefect may be what failed."""
    try:
        notify.notify(message)
    except ServiceError as error:
        get_logger("flow_runs").error("%s", error)
