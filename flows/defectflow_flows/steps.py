"""Running a step as a Prefect task."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

from defectflow.pipeline.job import progress

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def as_task(function: Callable[Arguments, Result]) -> Task[Arguments, Result]:
    """Prefect's cache is off: it cannot see the files behind a path."""
    return task(cache_policy=NO_CACHE, persist_result=False)(function)


class Steps:
    """Calls functions as tasks, and times them."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def __call__(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        progress.info(name := function.__name__, extra={"step": name})
        with self.timing(name):
            return as_task(function)(*args, **kwargs)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[name] = round(time.monotonic() - start, 2)
