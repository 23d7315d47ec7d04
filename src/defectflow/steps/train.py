"""The step that trains a network."""

import json
from pathlib import Path
from typing import Any

from defectflow.data.sizing import scaled_sides
from defectflow.files import remove, write_atomically
from defectflow.models.anchors import cluster
from defectflow.project import Project, code_version, digest
from defectflow.report.plots import anchor_fit
from defectflow.search.pruning import RUNGS, Pruner
from defectflow.steps.job import Job, progress
from defectflow.stores.tracking import Run
from defectflow.training import loop
from defectflow.training.plan import TrainingData

_MOST_ANCHORS_PLOTTED = 15


def train_logged(
    training_data: TrainingData, checkpoint: Path, run: Run, pruner: Pruner | None = None
) -> dict[str, Any]:
    """Train, or go on training, with the epochs logged to `run`. Returns them, and what training started from."""
    plan = training_data.plan
    chosen = {"input_size": plan.card.input_size, "crop": plan.crop, "batch_size": plan.batch_size}
    chosen |= {
        "anchors": plan.anchors,
        **plan.recipe.model_dump(include={"strides", "epochs", "turns", "frozen_stride"}),
    }
    run.log_params({f"plan.{key}": value for key, value in chosen.items()})
    if used := len(plan.anchors):
        sides = scaled_sides(training_data.training, plan.card.input_size)
        fits = {k: cluster(sides, k)[1] for k in range(1, max(used, _MOST_ANCHORS_PLOTTED) + 1)}
        run.log_text(anchor_fit(fits, used).decode(), "plots/anchors.svg")
    if checkpoint.exists():
        progress.info("Training goes on from its checkpoint.")
    logged, epochs, latest, start = run.last_step("progress"), [], "", ""
    for epoch in loop.train(training_data, checkpoint, RUNGS if pruner else ()):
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
        if pruner and pruner.should_stop(epoch):
            break
    return {"start": start, "epochs": epochs}


def train(job: Job) -> None:
    training_data, checkpoint = training_data_of(job)
    for stale in set(checkpoint.parent.glob("*")) - {checkpoint}:
        remove(stale)
    write_atomically(job.folder / "training.json", json.dumps(train_logged(training_data, checkpoint, job.run())))


def training_data_of(job: Job) -> tuple[TrainingData, Path]:
    """The checkpoint is named after all that training depends on, so a change of any other setting reuses it."""
    project = job.project
    training_data = TrainingData.of(job.dataset, project.params.train)
    return training_data, project.state / "checkpoints" / f"{training_digest(project, training_data)}.pt"


def training_digest(project: Project, training_data: TrainingData) -> str:
    """A digest of all that decides the trained weights: images, labels, the settings that training reads, and code."""
    seen = [
        [(p.digest, p.boxes.tolist(), p.classes.tolist(), p.ignored.tolist()) for p in examples]
        for examples in (training_data.training, training_data.validation)
    ]
    settings = training_data.plan.trained_settings() | {"weights": project.weights_digest()}
    return digest(seen, training_data.plan.card.good_classes, settings, code_version())
