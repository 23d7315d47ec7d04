"""Recipes side by side, on validation data."""

from pathlib import Path
from typing import Any

from prefect import flow

from defectflow.files import remove
from defectflow.pipeline import ablating, preparing
from defectflow.project import Project
from defectflow_flows.steps import Steps


@flow(name="defectflow-ablate", persist_result=False)
def ablate(
    recipes: list[str], seeds: int = 1, folder: str | Path = ".", overrides: list[str] | None = None
) -> dict[str, Any]:
    """Train each recipe with each seed, under one MLflow parent run. Returns what `ablate --json` prints."""
    project, step = Project.open(folder, overrides or ()), Steps()
    resolved = {entry: project.recipe(entry, overrides or ()) for entry in recipes}
    with project.lock("run"):
        job = step(preparing.version, project, "ablate", [recipe.model_dump() for recipe in resolved.values()])
        step(preparing.validate, job)
        job.abandon_others()
        parent = job.tracked_run("ablation")
        with parent.running():
            results = [
                step(ablating.trial, job, parent, entry, recipe.model_copy(update={"seed": recipe.seed + offset}))
                for offset in range(seeds)
                for entry, recipe in resolved.items()
            ]
            summary = step(ablating.summarise, job, parent, results)
        remove(job.folder)
        return summary
