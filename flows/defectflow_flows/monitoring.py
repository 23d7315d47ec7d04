"""Unattended monitoring: a flow that checks a record for drift, and tells the webhook of each episode once."""

from contextlib import suppress
from pathlib import Path

from prefect import flow
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.variables import Variable

from defectflow.config.timetable import Timetable
from defectflow.errors import OutageError, ServiceError
from defectflow.results import JsonObject, to_json
from defectflow.steps import notify
from defectflow.steps.alert import alert
from defectflow.steps.monitor import monitor, record_key
from defectflow_flows.support.naming import name_run
from defectflow_flows.support.ticks import skip_missed_ticks


@flow(name="defectflow-monitor", persist_result=False)
def monitor_record(folder: str | Path, page: str | Path | None = None, since: float | None = None) -> JsonObject:
    """Check a record for drift, write its page, and tell the webhook what is news. Return what `--json` prints."""
    record = Path(folder).resolve()
    failing = f"defectflow_monitor_failing_{record_key(record)}"
    skip_missed_ticks(record.name)
    try:
        result = monitor(record, Path(page) if page else None, since)
        if notify.webhook():
            alert(record, result)
    except Exception as error:
        name_run(record.name, "failed")
        if not isinstance(error, OutageError) and not Variable.get(failing):  # once, and not at every check
            notify.notify(notify.failure_message(record.name, error, "the check for drift"))
            Variable.set(failing, True, overwrite=True)
        raise
    Variable.unset(failing)
    name_run(record.name, "drift" if result.drift else "steady" if result.enough_parts else "too few parts")
    return to_json(result)


def serve(folder: Path, timetable: Timetable, page: Path | None, since: float | None) -> None:
    """Start one check at a time, each in a process of its own, until Ctrl-C. The paths must be absolute."""
    try:
        monitor_record.serve(
            name=f"{folder.name} ({record_key(folder)})",
            schedule=Cron(timetable.cron, timezone=timetable.timezone),
            parameters={"folder": str(folder), "page": str(page) if page else None, "since": since},
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except Exception as error:
        cause = f"The schedule has stopped, since Prefect failed: {type(error).__name__}: {error}"
        with suppress(ServiceError):
            notify.notify(notify.failure_message(folder.name, cause, "the check for drift"))
        raise ServiceError(cause) from error
