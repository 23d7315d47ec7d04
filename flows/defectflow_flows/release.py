"""From labelled photos to a registered champion."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from defectflow.files import remove
from defectflow.project import Project
from defectflow.report.summary import markdown
from defectflow.results import to_json
from defectflow.steps import share
from defectflow.steps.evaluate import evaluate
from defectflow.steps.export import export
from defectflow.steps.gate import gate
from defectflow.steps.job import Job, forget_training, tracked
from defectflow.steps.preflight import require_trainable
from defectflow.steps.register import register
from defectflow.steps.report import report
from defectflow.steps.search import with_winner
from defectflow.steps.train import train
from defectflow.steps.validate import validate
from defectflow.steps.version import version
from defectflow.stores.registry import Registry
from defectflow_flows.searching import run_search
from defectflow_flows.support.housekeeping import holding
from defectflow_flows.support.naming import named
from defectflow_flows.support.tasks import Steps


@flow(name="defectflow-run", persist_result=False)
def run(folder: str | Path = ".", overrides: list[str] | None = None, force: bool = False) -> dict[str, Any]:
    """Version, validate, train or search, export, evaluate, gate and register. Returns what `run --json` prints."""
    project = Project.open(folder, overrides or ())
    require_trainable(project)
    with holding(project):
        return named(project.params.model.name, _run(project, force) | {"champion": Registry(project).champion()})


def _run(project: Project, force: bool) -> dict[str, Any]:
    step = Steps()
    if source := project.params.data.source:
        step(share.ingest, project, source)
    status = project.data_status()
    if not force and (result := project.unchanged("status", status)):
        return result
    job = step(version, project)
    if not force and (result := project.unchanged("dataset", job.dataset_hash)):
        project.remember(status, result)
        return result
    step(validate, job)
    share.prepare_run(project)
    if force:
        forget_training(job)
    found = run_search(job, step) if project.params.search.trials else None
    result = _release(with_winner(job, found) if found else job, step) | {"search": to_json(found)}
    create_markdown_artifact(markdown(result), "gate", f"The gate's decision: {result['outcome']}")
    project.remember(status, result)
    remove(job.folder)
    return result


def _release(job: Job, step: Steps) -> dict[str, Any]:
    with tracked(job):
        trained = step(train, job)
        exported = step(export, job, trained)
        evaluation = step(evaluate, job, exported.folder)
        gated = step(gate, job, evaluation)
        test = to_json(gated.figures)
        registration = step(register, job, gated.decision, evaluation.champion_version, test)
        if job.project.params.model.publish:
            step(share.publish, job.project)
        result = step(report, job, trained, evaluation, gated, registration.decision, registration.version)
    result |= {"same_as": registration.same_as, "test": test, "seconds": step.seconds}
    if registration.is_unchanged:
        result |= {"outcome": "unchanged", "last_outcome": "promoted"}
    return result
