"""Looking for better training settings, on validation data."""

from pathlib import Path

from prefect import flow

from defectflow.files import remove
from defectflow.project import Project
from defectflow.results import JsonObject, to_json
from defectflow.results.research import SearchResult
from defectflow.steps.fit import require_detector
from defectflow.steps.job import Job
from defectflow.steps.preflight import require_trainable
from defectflow.steps.search import Search, search_job
from defectflow.steps.validate import validate
from defectflow.steps.version import version
from defectflow_flows.support.cluster import require_shared_stores, run_trials
from defectflow_flows.support.housekeeping import holding
from defectflow_flows.support.naming import name_run
from defectflow_flows.support.tasks import Steps


@flow(name="defectflow-search", persist_result=False)
def search(folder: str | Path = ".", overrides: list[str] | None = None) -> JsonObject:
    """Run the trials under one MLflow parent run. Returns what `search --json` prints."""
    project = Project.open(folder, overrides or ())
    step = Steps()
    require_trainable(project, searching=True)
    with holding(project):
        job = step(version, project, "prepare")
        step(validate, job)
        require_detector(job, "A search")
        job.abandon_others()
        found = run_search(job, step)
        remove(job.folder)
        winner = f"trial {found.best.number} won" if found.best else "no trial won"
        name_run(project.params.model.name, f"search, {winner}")
        return to_json(found)


def run_search(validated: Job, step: Steps) -> SearchResult:
    """Search on a validated job's data, or go on from the journal of an earlier search with the same inputs."""
    require_shared_stores(validated.project)
    job = search_job(validated)
    parent = job.tracked_run("search")
    with parent.running():
        trials = Search(job, parent)
        with step.timing("search"):
            run_trials(job, parent, trials)
        return step(trials.summarise)
