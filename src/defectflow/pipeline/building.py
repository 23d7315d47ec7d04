"""The steps that make a model folder."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from defectflow.data.exposure import EXPOSURE_FILE
from defectflow.data.sizing import scaled_sides
from defectflow.files import remove, write_atomically
from defectflow.models.anchors import cluster
from defectflow.pipeline.job import Job, progress
from defectflow.project import code_version, digest
from defectflow.report.plots import anchor_fit
from defectflow.stores.tracking import Run
from defectflow.training import loop
from defectflow.training.export import RUNTIME_PACKAGE, best_graph, write_model
from defectflow.training.plan import Course

_MOST_ANCHORS_PLOTTED = 15


def train_logged(course: Course, checkpoint: Path, run: Run) -> dict[str, Any]:
    """Train, or go on training, with the epochs logged to `run`. Returns them, and what training started from."""
    plan = course.plan
    chosen = {"input_size": plan.card.input_size, "crop": plan.crop, "anchors": plan.anchors}
    chosen |= {"strides": plan.recipe.strides, "epochs": plan.recipe.epochs}
    run.log_params({f"plan.{key}": value for key, value in chosen.items()})
    if used := len(plan.anchors):
        sides = scaled_sides(course.training, plan.card.input_size)
        fits = {k: cluster(sides, k)[1] for k in range(1, max(used, _MOST_ANCHORS_PLOTTED) + 1)}
        run.log_text(anchor_fit(fits, used).decode(), "plots/anchors.svg")
    if checkpoint.exists():
        progress.info("Training goes on from its checkpoint.")
    logged, epochs, latest, start = run.last_step("progress"), [], "", ""
    for epoch in loop.train(course, checkpoint):
        epochs.append(epoch)
        if (number := int(epoch["epoch"])) == 1:
            start = loop.starting_point(checkpoint)
            run.log_params({"plan.start": start})
            progress.info(f"{plan.recipe.recipe} at {plan.card.input_size} px starts from {start}.")
        if number > logged:
            run.log_metrics({key: value for key, value in epoch.items() if key != "epoch"}, number)
        if "val_map50" in epoch:
            latest = f" (validation mAP50 {epoch['val_map50']:.3f} at epoch {number})"
        progress.info(f"epoch {number}{latest}", extra={"done": epoch["progress"]})
    return {"start": start, "epochs": epochs}


def train(job: Job) -> None:
    course, checkpoint = _course(job)
    for stale in set(checkpoint.parent.glob("*")) - {checkpoint}:
        remove(stale)
    write_atomically(job.folder / "training.json", json.dumps(train_logged(course, checkpoint, job.run())))


def export(job: Job) -> None:
    run = job.run()
    if not job.model.exists():
        course, checkpoint = _course(job)
        lineage = {
            "recipe": course.plan.recipe.recipe,
            "dataset": job.version,
            "code": code_version(),
            "run_id": run.id,
        }
        graph, trial = best_graph(loop.best_network(course.plan, checkpoint), course, job.project.params.gate)
        write_model(graph, replace(trial.card, lineage=lineage), job.model)
    run.log_model(job.model, RUNTIME_PACKAGE)
    run.log_files(*(job.folder / name for name in (EXPOSURE_FILE, "dataset.json", job.project.ledger.name)))


def _course(job: Job) -> tuple[Course, Path]:
    """The checkpoint is named after all that training depends on, so a change of gate settings reuses it."""
    project = job.project
    course = Course.of(job.dataset(), project.params.train)
    seen = [
        [(p.digest, p.boxes.tolist(), p.classes.tolist(), p.ignored.tolist()) for p in parts]
        for parts in (course.training, course.validation)
    ]
    name = digest(seen, project.params.train.model_dump(exclude={"weights"}), project.weights_digest(), code_version())
    return course, project.state / "checkpoints" / f"{name}.pt"
