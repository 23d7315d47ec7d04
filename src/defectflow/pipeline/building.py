"""The steps that make a model folder."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.exposure import EXPOSURE_FILE
from defectflow.files import remove, write_atomically
from defectflow.pipeline.job import Job, progress
from defectflow.project import code_version, digest
from defectflow.training import loop
from defectflow.training.export import RUNTIME_PACKAGE
from defectflow.training.export import export as export_folder
from defectflow.training.plan import Plan, make_plan


def train(job: Job) -> None:
    dataset, run = job.dataset(), job.run()
    plan, checkpoint = _plan(job, dataset)
    for stale in set(checkpoint.parent.glob("*")) - {checkpoint}:
        remove(stale)
    resolved = {**asdict(plan.recipe), "input_size": plan.card.input_size, "crop": plan.crop, "epochs": plan.epochs}
    run.log_params({f"plan.{key}": value for key, value in resolved.items()})
    if checkpoint.exists():
        progress.info("Training goes on from its checkpoint.")
    logged, history, latest = run.last_step("progress"), [], ""
    for epoch in loop.train(dataset.split("train"), dataset.split("val"), plan, job.project.params.train, checkpoint):
        history.append(epoch)
        number = int(epoch["epoch"])
        if number > logged:
            run.log_metrics({key: value for key, value in epoch.items() if key != "epoch"}, number)
        latest = f", validation mAP50 {epoch['val_map50']:.3f}" if "val_map50" in epoch else latest
        progress.info(f"epoch {number}{latest}", extra={"done": epoch["progress"]})
    write_atomically(job.folder / "history.json", json.dumps(history))


def export(job: Job) -> None:
    dataset, run = job.dataset(), job.run()
    if not job.model.exists():
        plan, checkpoint = _plan(job, dataset)
        card = replace(plan.card, lineage={"dataset": job.version, "code": code_version(), "run_id": run.id})
        export_folder(
            loop.best_network(plan, checkpoint), card, dataset.split("val"), job.project.params.gate, job.model
        )
    run.log_model(job.model, RUNTIME_PACKAGE)
    run.log_files(*(job.folder / name for name in (EXPOSURE_FILE, "dataset.json", job.project.ledger.name)))


def _plan(job: Job, dataset: Dataset) -> tuple[Plan, Path]:
    """The checkpoint is named after all that training depends on, so a change of gate settings reuses it."""
    project = job.project
    seen = [
        [(p.digest, p.boxes.tolist(), p.classes.tolist(), p.ignored.tolist()) for p in dataset.split(split)]
        for split in ("train", "val")
    ]
    settings = project.params.train.model_dump(exclude={"weights"})
    name = digest(seen, settings, project.weights_digest(), code_version())
    plan = make_plan(dataset.split("train"), dataset.good_classes, project.params.train)
    return plan, project.state / "checkpoints" / f"{name}.pt"
