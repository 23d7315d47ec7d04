"""Running a step as a Prefect task."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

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
_QUICK = 10
_LONG = 120


def as_task(function: Callable[Arguments, Result], **options: Any) -> Task[Arguments, Result]:
    """Make a Prefect task of a function. Prefect's cache is off, since it cannot see the files behind a path."""
    return task(cache_policy=NO_CACHE, persist_result=False, **options)(function)


class _Sealed(Generic[Result]):
    """Hides a step's result from Prefect, which would walk through every record and list in it for seconds."""

    def __init__(self, value: Result) -> None:
        self.value = value


class Steps:
    """Calls functions as tasks, and times them. A step that meets an outage is tried again."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._previous: object = None

    def __call__(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Run one step. Its task takes only the task before it, which gives Prefect's pages their order."""
        name = function.__name__
        progress.info(name, extra={"step": name})
        took = 0.0

        def attempt(after: object) -> _Sealed[Result]:
            nonlocal took
            start = time.monotonic()
            try:
                with explaining_failures():
                    return _Sealed(function(*args, **kwargs))
            finally:
                took = time.monotonic() - start

        def worth_retrying(_task: object, _run: object, state: State[Any]) -> bool:
            error = state.data
            if not isinstance(error, OutageError) or _QUICK < took < _LONG:
                return False
            progress.info(f"{without_passwords(error):.300} Trying again.")
            return True

        retries = {"retries": len(_PAUSES), "retry_delay_seconds": _PAUSES, "retry_condition_fn": worth_retrying}
        with self.timing(name):
            sealed = as_task(attempt, name=name, description=function.__doc__, **retries)(self._previous)
        self._previous = sealed
        return sealed.value

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Record the block's duration in `seconds`, under `name`."""
        start = time.monotonic()
        yield
        self.seconds[name] = round(time.monotonic() - start, 2)
