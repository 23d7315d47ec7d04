"""From labelled photos to a registered champion."""

from pathlib import Path
from typing import Any

from prefect import flow

from defectflow.files import remove
from defectflow.pipeline import building, judging, preparing
from defectflow.pipeline.job import tracked
from defectflow.project import Project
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
        with tracked(job, force):
            step(building.train, job)
            step(building.export, job)
            champion = step(judging.evaluate, job)
            decision, test = step(judging.gate, job)
            version = step(judging.register, job, decision, champion, test)
            result = step(judging.report, job, decision, version, champion) | {"test": test, "seconds": step.seconds}
        project.remember(status, result)
        remove(job.folder)
        return result
