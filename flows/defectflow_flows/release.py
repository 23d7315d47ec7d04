"""From labelled photos to a registered champion."""

from dataclasses import replace
from pathlib import Path

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from defectflow.files import remove
from defectflow.project import Project
from defectflow.report.summary import markdown
from defectflow.results import JsonObject, to_json
from defectflow.results.run import RunResult
from defectflow.steps import share
from defectflow.steps.evaluate import evaluate
from defectflow.steps.export import export
from defectflow.steps.fit import choose_kind, fit
from defectflow.steps.gate import gate
from defectflow.steps.job import Job, forget_training, tracked
from defectflow.steps.preflight import require_trainable
from defectflow.steps.register import register
from defectflow.steps.report import report
from defectflow.steps.rules import check_rules
from defectflow.steps.search import with_winner
from defectflow.steps.train import train
from defectflow.steps.validate import validate
from defectflow.steps.version import version
from defectflow.stores.last_run import recall, remember
from defectflow.stores.registry import Registry
from defectflow_flows.searching import run_search
from defectflow_flows.support.housekeeping import holding
from defectflow_flows.support.naming import name_after_result
from defectflow_flows.support.tasks import Steps


@flow(name="defectflow-run", persist_result=False)
def run(folder: str | Path = ".", overrides: list[str] | None = None, force: bool = False) -> JsonObject:
    """Version, validate, train or search, export, evaluate, gate and register. Returns what `run --json` prints."""
    return to_json(release(Project.open(folder, overrides or ()), force))


def release(project: Project, force: bool = False) -> RunResult:
    """Do the work of `run` inside the current flow run, and name that after the outcome."""
    require_trainable(project)
    with holding(project):
        result = _unless_unchanged(project, force, Steps())
        name_after_result(project.params.model.name, result)
        return result


def _unless_unchanged(project: Project, force: bool, step: Steps) -> RunResult:
    if project.params.data.source:
        step(share.ingest, project, project.params.data.source)
    status = project.data_status()
    last = None if force else recall(project, status)
    if last:
        return last
    job = step(version, project)
    last = None if force else recall(project, status, job.dataset_hash)
    if last:  # the files were only touched
        remember(project, status, last)
        return last
    result = _new_candidate(job, force, step)
    remember(project, status, result)
    remove(job.folder)
    return result


def _new_candidate(job: Job, force: bool, step: Steps) -> RunResult:
    step(validate, job)
    check_rules(job)
    choice = choose_kind(job)
    share.prepare_run(job.project)
    if force:
        forget_training(job)
    search = None
    if choice.detector and job.project.params.search.trials:
        search = run_search(job, step)
        job = with_winner(job, search)
    with tracked(job):
        beside = step(fit, job, choice) if choice.detector and choice.patches else None
        trained = step(train, job) if choice.detector else step(fit, job, choice)
        exported = step(export, job, trained, beside)
        evaluation = step(evaluate, job, exported.folder)
        gated = step(gate, job, evaluation)
        registration = step(register, job, exported.card, gated, evaluation.champion_version)
        if job.project.params.model.publish:
            step(share.publish, job.project)
        result = step(report, job, trained, evaluation, gated, registration)
    create_markdown_artifact(markdown(result), "gate", f"The gate's decision: {result.outcome}")
    return replace(result, search=search, seconds=step.seconds, champion=Registry(job.project).champion())
