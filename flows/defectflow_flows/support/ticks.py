"""The times at which a schedule's runs are due."""

import asyncio
from datetime import UTC, datetime

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.runtime import deployment
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Cancelled

from defectflow.config.timetable import Timetable
from defectflow_flows.support.naming import name_run

_TICK_TAG = "auto-scheduled"  # Prefect's; a run that a person starts from its pages has none


def next_tick(timetable: Timetable, after: datetime | None = None) -> datetime:
    """Return the time at which Prefect's scheduler will next start a run, by its own reckoning."""
    try:
        schedule = CronSchedule(cron=timetable.cron, timezone=timetable.timezone)
    except ValueError as error:
        raise timetable.refusal("a field is mistyped or out of range") from error
    try:
        (tick,) = asyncio.run(schedule.get_dates(1, after))
    except ValueError as error:
        raise timetable.refusal("it never comes") from error
    return tick


def skip_missed_ticks(model: str) -> None:
    """Cancel the current deployment's other runs that are overdue. The run that starts now does their work."""
    if not deployment.id:
        return
    overdue = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment.id]),
        tags=filters.FlowRunFilterTags(all_=[_TICK_TAG]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=datetime.now(UTC)),  # type: ignore[arg-type]
    )
    with get_client(sync_client=True) as client:
        while True:
            page = client.read_flow_runs(flow_run_filter=overdue)
            if not page:
                return
            for missed in page:
                skipped: State[None] = Cancelled(
                    name="Skipped", message="One late run stands for all that were missed."
                )
                client.set_flow_run_state(missed.id, skipped, force=True)
                name_run(model, "skipped", missed.id)
