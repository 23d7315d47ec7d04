"""Naming a flow's run in Prefect's pages after its model and its outcome."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect import get_client
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run

Result = TypeVar("Result", bound=Mapping[str, Any])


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


def named(model: str, result: Result) -> Result:
    """Name the current flow run after the outcome in a release's `result`, and return that result."""
    registered = result["outcome"] != "unchanged" and result.get("version")
    name_run(model, result["outcome"] + (f", version {registered}" if registered else ""))
    return result
