"""Naming a flow's run in Prefect's pages after its model and its outcome."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run

from defectflow.results.run import RunResult


def name_run(model: str, outcome: str, run_id: UUID | None = None) -> None:
    """Name the current flow run, or the one with `run_id`. A name is not worth failing a run for."""
    with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
        client.set_flow_run_name(run_id or flow_run.id, f"{model}: {outcome}")


@contextmanager
def naming_failure(model: str) -> Iterator[None]:
    """Say in the current flow run's name if the block does not reach its end."""
    try:
        yield
    except BaseException as error:
        name_run(model, "failed" if isinstance(error, Exception) else "stopped")
        raise


def name_after_result(model: str, result: RunResult) -> None:
    """Name the current flow run after a release's outcome, and the version that it registered."""
    is_registered = result.outcome != "unchanged" and result.version is not None
    name_run(model, f"{result.outcome}, version {result.version}" if is_registered else result.outcome)
