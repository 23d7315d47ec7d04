"""Running a step as a Prefect task."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from defectflow.errors import OutageError, without_passwords
from defectflow.steps.job import progress
from defectflow.stores.connection import explaining_failures

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PAUSES = [2, 6]  # seconds
# A step that failed in between these has already waited for a server that hangs. The error must come within a minute.
_QUICK, _LONG = 10, 120


def as_task(function: Callable[Arguments, Result], **options: Any) -> Task[Arguments, Result]:
    """Prefect's cache is off: it cannot see the files behind a path."""
    return task(cache_policy=NO_CACHE, persist_result=False, **options)(function)


class Steps:
    """Calls functions as tasks, and times them. Any step can be done again, so one that meets an outage is."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def __call__(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        progress.info(name := function.__name__, extra={"step": name})
        took = 0.0

        @wraps(function)
        def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            nonlocal took
            start = time.monotonic()
            try:
                with explaining_failures():
                    return function(*args, **kwargs)
            finally:
                took = time.monotonic() - start

        def worth_retrying(_task: object, _run: object, state: State[Any]) -> bool:
            error = state.data
            if again := isinstance(error, OutageError) and not _QUICK < took < _LONG:
                progress.info(f"{without_passwords(error):.300} Trying again.")
            return again

        retries = {"retries": len(_PAUSES), "retry_delay_seconds": _PAUSES, "retry_condition_fn": worth_retrying}
        with self.timing(name):
            return as_task(attempt, **retries)(*args, **kwargs)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[name] = round(time.monotonic() - start, 2)
