"""The steps that make a model folder."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from defectflow.data.dataset import Dataset
from defectflow.data.exposure import EXPOSURE_FILE
from defectflow.data.sizing import scaled_sides
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.trial import Figures, Trial
from defectflow.files import remove, write_atomically
from defectflow.models.anchors import cluster
from defectflow.pipeline.job import Job, progress
from defectflow.project import Project, code_version, digest
from defectflow.report.galleries import examples
from defectflow.report.plots import anchor_fit
from defectflow.stores.tracking import VALIDATED, VALIDATION_FOLDER, Run
from defectflow.training import loop
from defectflow.training.export import RUNTIME_PACKAGE, best_graph, write_model
from defectflow.training.plan import Course
from defectflow.training.search.pruning import RUNGS, Referee

_MOST_ANCHORS_PLOTTED = 15


def train_logged(course: Course, checkpoint: Path, run: Run, referee: Referee | None = None) -> dict[str, Any]:
    """Train, or go on training, with the epochs logged to `run`. Returns them, and what training started from."""
    plan = course.plan
    chosen = {"input_size": plan.card.input_size, "crop": plan.crop, "batch_size": plan.batch_size}
    chosen |= {
        "anchors": plan.anchors,
        **plan.recipe.model_dump(include={"strides", "epochs", "turns", "frozen_stride"}),
    }
    run.log_params({f"plan.{key}": value for key, value in chosen.items()})
    if used := len(plan.anchors):
        sides = scaled_sides(course.training, plan.card.input_size)
        fits = {k: cluster(sides, k)[1] for k in range(1, max(used, _MOST_ANCHORS_PLOTTED) + 1)}
        run.log_text(anchor_fit(fits, used).decode(), "plots/anchors.svg")
    if checkpoint.exists():
        progress.info("Training goes on from its checkpoint.")
    logged, epochs, latest, start = run.last_step("progress"), [], "", ""
    for epoch in loop.train(course, checkpoint, RUNGS if referee else ()):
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
        if referee and referee.should_stop(epoch):
            break
    return {"start": start, "epochs": epochs}


def log_validation(run: Run, trial: Trial, course: Course, scratch: Path, more: Figures | None = None) -> None:
    """Figures and pictures for MLflow's pages, and the detections and labels that `compare` reads."""
    good = trial.card.good_classes
    figures = Metrics(trial.evidence(course.validation, good)).headlines() | (more or {})
    run.log_metrics({f"final_{key}": value for key, value in figures.items()})
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        trial.save(folder / "detections.npz")
        Dataset(course.validation, good, []).save(folder / "labels.json")
        for number, picture in enumerate(examples(course.validation, trial), 1):
            (folder / f"example-{number}.jpg").write_bytes(picture.jpeg)
        run.log_folder(folder, VALIDATION_FOLDER)
    run.log_tags({VALIDATED: "true"})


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
        log_validation(run, trial, course, job.folder)
        write_model(graph, replace(trial.card, lineage=lineage), job.model)
    run.log_model(job.model, RUNTIME_PACKAGE)
    run.log_files(*(job.folder / name for name in (EXPOSURE_FILE, "dataset.json", job.project.ledger.name)))


def _course(job: Job) -> tuple[Course, Path]:
    """The checkpoint is named after all that training depends on, so a change of gate settings reuses it."""
    project = job.project
    course = Course.of(job.dataset(), project.params.train)
    return course, project.state / "checkpoints" / f"{training_digest(project, course)}.pt"


def training_digest(project: Project, course: Course) -> str:
    """Of all that training depends on."""
    seen = [
        [(p.digest, p.boxes.tolist(), p.classes.tolist(), p.ignored.tolist()) for p in parts]
        for parts in (course.training, course.validation)
    ]
    return digest(seen, project.params.train.model_dump(exclude={"weights"}), project.weights_digest(), code_version())
