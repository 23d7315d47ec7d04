"""From labelled photos to a registered champion."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from defectflow.files import remove
from defectflow.pipeline import building, judging, preparing
from defectflow.pipeline.job import timed, tracked
from defectflow.project import Project

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@flow(name="defectflow-run", persist_result=False)
def run(folder: str | Path = ".", overrides: list[str] | None = None, force: bool = False) -> dict[str, Any]:
    """Version, validate, train, export, evaluate, gate and register. Returns what `run --json` prints."""
    project = Project.open(folder, overrides or ())
    seconds: dict[str, float] = {}

    def step(function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with timed(function.__name__, seconds):
            return task(cache_policy=NO_CACHE, persist_result=False)(function)(*args, **kwargs)

    with project.lock("run"):
        status = project.data_status()
        if not force and (result := project.unchanged("status", status)):
            return result
        job = step(preparing.version, project)
        if force or not (result := project.unchanged("dataset", job.version)):
            step(preparing.validate, job)
            with tracked(job, force):
                step(building.train, job)
                step(building.export, job)
                champion = step(judging.evaluate, job)
                decision, test = step(judging.gate, job)
                version = step(judging.register, job, decision, champion, test)
                result = step(judging.report, job, decision, version, champion) | {"test": test, "seconds": seconds}
        project.remember(status, result)
        remove(job.folder)
        return result
