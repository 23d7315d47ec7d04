"""From labelled photos to a registered champion."""

from pathlib import Path
from typing import Any

from prefect import flow

from defectflow.files import remove
from defectflow.pipeline import building, judging, preparing, searching
from defectflow.pipeline.job import forget_training, tracked
from defectflow.project import Project
from defectflow_flows.searching import searched
from defectflow_flows.steps import Steps


@flow(name="defectflow-run", persist_result=False)
def run(folder: str | Path = ".", overrides: list[str] | None = None, force: bool = False) -> dict[str, Any]:
    """Version, validate, train, export, evaluate, gate and register. Returns what `run --json` prints."""
    project = Project.open(folder, overrides or ())
    project.require_shippable()
    step = Steps()
    with project.lock("run"):
        status = project.data_status()
        if not force and (result := project.unchanged("status", status)):
            return result
        job = step(preparing.version, project)
        if not force and (result := project.unchanged("dataset", job.version)):
            project.remember(status, result)
            return result
        step(preparing.validate, job)
        if force:
            forget_training(job)
        found = None
        if project.params.search.trials:
            found = searched(job, step)
            job = searching.with_winner(job, found)
        with tracked(job):
            step(building.train, job)
            step(building.export, job)
            champion = step(judging.evaluate, job)
            decision, test = step(judging.gate, job)
            version = step(judging.register, job, decision, champion, test)
            result = step(judging.report, job, decision, version, champion) | {"test": test, "seconds": step.seconds}
        result |= {"search": found} if found else {}
        project.remember(status, result)
        remove(job.folder)
        return result
