"""One trial of a search or an ablation: training a recipe, and scoring it on validation data. It runs on any worker."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from defectflow.config.loading import flatten
from defectflow.config.recipes import BASELINES
from defectflow.errors import ServiceError
from defectflow.evaluation.metrics import AP75, Metrics
from defectflow.evaluation.predictions import Figures, ScoredModel
from defectflow.export.accept import timed, unchecked_graph, validated
from defectflow.files import remove, staged
from defectflow.project import Project, code_version
from defectflow.runtime import Inspector
from defectflow.runtime.inspector import onnx_network
from defectflow.search import suppression
from defectflow.search.pruning import Pruner
from defectflow.steps.export import log_validation
from defectflow.steps.job import Job
from defectflow.steps.train import train_logged
from defectflow.stores import dvc_setup, versioning
from defectflow.stores.tracking import Run
from defectflow.training.devices import own_gpu
from defectflow.training.plan import TrainingData
from defectflow.training.trained import TrainedModel
from defectflow.training.trainer import torch_network

SCORE = 0.25
"""Boxes are counted from this score, as in the wheel-hub paper."""
_INPUTS = "inputs"


@dataclass(frozen=True)
class TrialSpec:
    job: Job
    """Its project has the trial's settings."""
    key: str
    run_id: str
    parent_id: str
    rivals: list[list[float]] | None = None
    """Given these, the trial may be pruned."""
    to_beat: float = math.inf
    """If its mAP50 is higher, the trial tunes the NMS settings of the search space too."""
    max_latency_ms: float = math.inf
    code: str = field(default_factory=code_version)


def order(job: Job, parent: Run, name: str, key: str, **terms: Any) -> TrialSpec:
    """Start the trial's MLflow run here, so that it can be accounted for whatever becomes of its worker."""
    run = job.tracked_run(name, key, parent)
    run.log_params({key: value for key, value in flatten(job.project.params).items() if key.startswith("train.")})
    # A trial is scored in float. Whether int8 is harmless is for the final export to find out.
    return TrialSpec(replace(job, project=job.project.changed({"train.int8": False})), key, run.id, parent.id, **terms)


def share_inputs(job: Job, parent: Run) -> None:
    """Log what a worker needs besides the images, which it gets from the DVC remote."""
    parent.log_files(job.folder / "dataset.json", folder=_INPUTS)
    if (weights := Path(job.project.params.train.weights)).is_absolute():
        parent.log_files(weights, folder=_INPUTS)


def brought_to(home: Path, order: TrialSpec, tracking_uri: str) -> TrialSpec:
    """The order as a worker with a disk of its own sees it. Each dataset version is fetched into `home` once."""
    if order.code != code_version():
        raise ServiceError(f"A Dask worker has Defectflow {code_version()}, and this machine {order.code}.")
    os.environ.setdefault("MLFLOW_TRACKING_URI", tracking_uri)
    sender, folder = order.job.project, home / "jobs" / order.parent_id
    values = {**sender.values, "data.remote": dvc_setup.remote_url(sender)}
    if (weights := Path(sender.params.train.weights)).is_absolute():
        values["train.weights"] = str(folder / weights.name)
    project = Project.of(home, values)
    if not folder.exists():
        remove(folder.parent)
        with staged(folder) as draft:
            Run(project, order.parent_id).download(_INPUTS, home).rename(draft)
    return replace(
        order, job=Job(project, order.job.dataset_hash, versioning.freeze(project, order.job.dataset_hash), folder)
    )


def trial(order: TrialSpec) -> dict[str, Any]:
    job, recipe = order.job, order.job.project.params.train
    run, checkpoint = Run(job.project, order.run_id), job.folder / f"{order.key}.pt"
    pruner = None if order.rivals is None else Pruner(order.rivals)
    with run.running():
        training_data = TrainingData.of(job.dataset, recipe)
        with own_gpu(recipe.device):
            trained = train_logged(training_data, checkpoint, run, pruner)
        result: dict[str, Any] = {"start": trained.start, "epochs": [epoch.figures() for epoch in trained.epochs]}
        result |= {"seconds": trained.epochs[-1].seconds, "rungs": pruner.scores if pruner else []}
        if pruner and pruner.pruned:
            result |= {"state": "pruned", "value": pruner.scores[-1], "too_slow": False}
        else:
            result |= {"state": "complete", **_score(order, trained, run)}
        run.log_tags({"state": result["state"]})
    remove(checkpoint)
    return result


def _score(order: TrialSpec, trained: TrainedModel, run: Run) -> dict[str, Any]:
    """Through the exported file and the runtime, as the gate does. A baseline has no export, and runs in torch."""
    training_data = trained.training_data
    network = trained.network()
    params = order.job.project.params
    parameters, graph = sum(weight.numel() for weight in network.parameters()), b""
    if params.train.recipe in BASELINES:
        outcome = validated(
            forward := torch_network(network), training_data.plan.card, training_data.validation, params.gate
        )
        outcome = timed(outcome, forward, training_data.validation, 4 * parameters)
    else:
        graph, outcome = unchecked_graph(network, training_data, params.gate)
    figures = _figures(outcome, training_data) | {"parameters": parameters}
    if figures["map50"] is None or math.isnan(figures["map50"]):
        raise ArithmeticError("The trained network's output is not a number.")
    log_validation(run, outcome, training_data, order.job.folder, figures)

    result = {"value": figures["map50"], "figures": figures, "latency_ms": outcome.predictions.latency_ms[1]}
    result["too_slow"] = outcome.predictions.latency_ms[1] > order.max_latency_ms
    tunable = params.search.dimensions.keys() & set(suppression.UNTRAINED)
    if tunable and figures["map50"] > order.to_beat and not result["too_slow"]:
        inspector = Inspector(outcome.card, onnx_network(graph, threads=1))
        result["tuned"], result["tuned_value"] = suppression.tune(
            inspector, training_data.validation, params.search.dimensions
        )
    return result


def _figures(outcome: ScoredModel, training_data: TrainingData) -> Figures:
    at_score = outcome.with_card(replace(outcome.card, threshold=SCORE))
    metrics = Metrics(at_score.evidence)
    counts = metrics.counts()
    return {
        **{key: getattr(counts, key) for key in ("tp", "fp", "fn", "precision", "recall", "f1", "mean_iou")},
        "map50": metrics.map50,
        "ap75": metrics.mean_ap(AP75),
        "map50_95": metrics.map50_95,
        **{f"ap50 {name}": value for name, value in metrics.ap().items()},
        "megabytes": outcome.predictions.megabytes,
        "images_per_second": 1000 / outcome.predictions.latency_ms[0],
    }
