"""The steps of an ablation: each recipe and seed is trained and scored on validation data."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from defectflow.evaluation.metrics import AP75, Metrics
from defectflow.evaluation.trial import latency, plain_trial
from defectflow.files import remove, write_atomically
from defectflow.params import TrainParams
from defectflow.pipeline.building import train_logged
from defectflow.pipeline.job import Job
from defectflow.project import digest
from defectflow.recipes import BASELINES
from defectflow.report import ablation
from defectflow.runtime import Inspector
from defectflow.runtime.inspector import onnx_network
from defectflow.stores.tracking import Run
from defectflow.training import loop
from defectflow.training.export import to_onnx
from defectflow.training.plan import Course
from defectflow.training.trainer import torch_network

SCORE = 0.25
"""Boxes are counted from this score, as in the wheel-hub paper."""


def trial(job: Job, parent: Run, entry: str, recipe: TrainParams) -> dict[str, Any]:
    """Its result is kept, so an interrupted ablation goes on where it was."""
    folder = job.folder / digest(entry, recipe.seed)
    record, checkpoint = folder / "result.json", folder / "checkpoint.pt"
    if not record.exists():
        run = job.tracked_run(f"{entry}-seed{recipe.seed}", folder, parent)
        with run.running():
            run.log_params({f"train.{key}": value for key, value in recipe.model_dump().items()})
            course = Course.of(job.dataset(), recipe)
            training = train_logged(course, checkpoint, run)
            figures = _score(course, checkpoint)
            run.log_metrics({f"final_{key}": value for key, value in figures.items()})
        write_atomically(record, json.dumps({"recipe": entry, "seed": recipe.seed, "figures": figures, **training}))
        remove(checkpoint)
    result: dict[str, Any] = json.loads(record.read_bytes())
    return result


def summarise(job: Job, parent: Run, results: list[dict[str, Any]]) -> dict[str, Any]:
    rows, reports = ablation.summarise(results), job.project.state / "reports"
    files = {
        "html": ablation.page(rows, results, job.version, SCORE),
        "csv": ablation.spreadsheet(rows),
    }
    paths = {kind: reports / f"ablation-{parent.id[:8]}.{kind}" for kind in files}
    for kind, text in files.items():
        write_atomically(paths[kind], text)
        parent.log_text(text, f"ablation.{kind}")
    return {
        "dataset": job.version,
        "run_id": parent.id,
        "report": str(paths["html"]),
        "table": str(paths["csv"]),
        "rows": rows,
    }


def _score(course: Course, checkpoint: Path) -> dict[str, float | None]:
    """Through the exported file and the runtime, as the gate does. A baseline has no export, and runs in torch."""
    network, card = loop.best_network(course.plan, checkpoint), replace(course.plan.card, threshold=SCORE)
    is_baseline = course.plan.recipe.recipe in BASELINES
    inspector = Inspector(card, torch_network(network) if is_baseline else onnx_network(to_onnx(network), threads=1))
    metrics = Metrics(plain_trial(inspector, course.validation).evidence(course.validation, card.good_classes))
    counts, parameters = metrics.counts(), sum(weight.numel() for weight in network.parameters())
    return {
        **{key: getattr(counts, key) for key in ("tp", "fp", "fn", "precision", "recall", "f1", "mean_iou")},
        "map50": metrics.map50,
        "ap75": metrics.mean_ap(AP75),
        "map50_95": metrics.map50_95,
        **{f"ap50 {name}": value for name, value in metrics.ap().items()},
        "parameters": parameters,
        "megabytes": 4 * parameters / 1e6,
        "images_per_second": 1000 / latency(inspector, course.validation)[0],
    }
