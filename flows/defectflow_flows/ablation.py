"""Recipes side by side, on validation data."""

from pathlib import Path

from prefect import flow

from defectflow.files import remove
from defectflow.project import Project
from defectflow.results import JsonObject, to_json
from defectflow.steps.ablate import Ablation
from defectflow.steps.fit import require_detector
from defectflow.steps.preflight import require_ablatable
from defectflow.steps.validate import validate
from defectflow.steps.version import version
from defectflow_flows.support.cluster import require_shared_stores, run_trials
from defectflow_flows.support.housekeeping import holding
from defectflow_flows.support.naming import name_run
from defectflow_flows.support.tasks import Steps


@flow(name="defectflow-ablate", persist_result=False)
def ablate(
    recipes: list[str], seeds: int = 1, folder: str | Path = ".", overrides: list[str] | None = None
) -> JsonObject:
    """Train each recipe with each seed, under one MLflow parent run. Returns what `ablate --json` prints."""
    project = Project.open(folder, overrides or ())
    step = Steps()
    require_ablatable(project, recipes, overrides or ())
    resolved = [project.with_recipe(entry).params.train.model_dump() for entry in recipes]
    require_shared_stores(project)
    with holding(project):
        job = step(version, project, "ablate", resolved)
        step(validate, job)
        require_detector(job, "An ablation")
        job.abandon_others()
        parent = job.tracked_run("ablation")
        with parent.running():
            ablation = Ablation(job, parent, recipes, seeds)
            run_trials(job, parent, ablation)
            result = step(ablation.summarise)
        remove(job.folder)
        name_run(project.params.model.name, f"compared {', '.join(recipes):.100}")
        return to_json(result)
