"""Running a step as a Prefect task."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE

from defectflow.pipeline.job import progress

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Steps:
    """Calls functions as tasks, and times them. Prefect's cache is off: it cannot see the files behind a path."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def __call__(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        name, start = function.__name__, time.monotonic()
        progress.info(name, extra={"step": name})
        result = task(cache_policy=NO_CACHE, persist_result=False)(function)(*args, **kwargs)
        self.seconds[name] = round(time.monotonic() - start, 2)
        return result
