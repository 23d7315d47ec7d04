"""One trial of a search or an ablation: training a recipe, and scoring it on validation data. It runs on any worker."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from defectflow.config.loading import flatten
from defectflow.config.recipes import BASELINES, HOUGH
from defectflow.config.train import NMS_SETTINGS
from defectflow.evaluation.metrics import AP75, Metrics
from defectflow.evaluation.predictions import Figures, Predictions, ScoredModel
from defectflow.export.accept import timed, unchecked_graph, validated
from defectflow.files import remove
from defectflow.project import code_version
from defectflow.runtime import Inspector
from defectflow.runtime.inspector import onnx_network
from defectflow.search import suppression
from defectflow.search.circles import fit_circles
from defectflow.search.outcomes import Complete, Pruned
from defectflow.search.pruning import Pruner
from defectflow.steps.export import log_validation
from defectflow.steps.job import Job, progress
from defectflow.steps.train import train_logged
from defectflow.stores.tracking import Run
from defectflow.training.devices import own_gpu
from defectflow.training.epochs import Epoch
from defectflow.training.plan import TrainingData
from defectflow.training.trained import TrainedModel
from defectflow.training.validation import torch_network

COUNTED_FROM_SCORE = 0.25
"""Boxes are counted from this score, as in the wheel-hub paper."""
_BUDGET_KEYS = ("train.epochs", "train.minutes")


@dataclass(frozen=True)
class SearchRules:
    """What a search asks of a trial, beyond what an ablation does."""

    share: float
    """The trial trains for this share of the budget that its settings would get in full."""
    earlier_scores: list[list[float]] | None
    """The earlier trials' scores at each rung. With None, the trial is never pruned."""
    best_map50: float
    """A trial that scores higher also tunes the NMS settings of the search space."""
    max_latency_ms: float


@dataclass(frozen=True)
class TrialSpec:
    """What a worker is sent to run one trial."""

    job: Job
    """Its project has the trial's settings."""
    key: str
    """Names the trial's files in the job's folder."""
    run_id: str
    parent_id: str
    search: SearchRules | None
    code: str = field(default_factory=code_version)


@dataclass(frozen=True)
class TrialDetails:
    """How a trial's training went, and what an ablation shows of it."""

    start: str
    epochs: tuple[Epoch, ...]
    figures: Figures
    """Measured on validation data. A pruned trial has none."""


@dataclass(frozen=True)
class TrialReport:
    """What a worker sends back from a trial. One that fails raises its error instead."""

    outcome: Complete | Pruned
    details: TrialDetails
    predictions: Predictions | None = None
    """On validation data. A pruned trial has none."""


def start_trial(job: Job, parent: Run, name: str, key: str, search: SearchRules | None = None) -> TrialSpec:
    """Start a trial's MLflow run before a worker gets it, so that it is accounted for whatever becomes of that."""
    run = job.tracked_run(name, key, parent)
    logged_later = _BUDGET_KEYS if search else ()
    settings = {setting: value for setting, value in flatten(job.project.params).items() if setting not in logged_later}
    run.log_params({setting: value for setting, value in settings.items() if setting.startswith("train.")})
    # A trial is scored in float. Whether int8 is harmless is for the final export to find out.
    in_float = replace(job, project=job.project.changed({"train.int8": False}))
    return TrialSpec(in_float, key, run.id, parent.id, search)


def run_trial(spec: TrialSpec) -> TrialReport:
    """Train a trial, or go on from its checkpoint, and score it unless it is pruned."""
    settings = spec.job.project.params.train
    run = Run(spec.job.project, spec.run_id)
    checkpoint = spec.job.folder / f"{spec.key}.pt"
    with run.running():
        training_data = TrainingData.of(spec.job.dataset, settings)
        if settings.recipe == HOUGH:
            report = _circle_trial(spec, training_data, run)
        else:
            report = _network_trial(spec, training_data, checkpoint, run)
        run.log_tags({"state": report.outcome.state})
    remove(checkpoint)
    return report


def _network_trial(spec: TrialSpec, training_data: TrainingData, checkpoint: Path, run: Run) -> TrialReport:
    earlier_scores = spec.search.earlier_scores if spec.search else None
    pruner = None if earlier_scores is None else Pruner(earlier_scores)
    if spec.search:
        training_data = _shortened(training_data, spec.search.share, run)
    with own_gpu(spec.job.project.params.train.device):
        trained = train_logged(training_data, checkpoint, run, pruner)
    if pruner and pruner.pruned:
        outcome = Pruned(trained.epochs[-1].seconds, pruner.scores)
        return TrialReport(outcome, TrialDetails(trained.start, trained.epochs, figures={}))
    return _score(spec, trained, pruner.scores if pruner else [], run)


def _circle_trial(spec: TrialSpec, training_data: TrainingData, run: Run) -> TrialReport:
    """Fit `hough`, and score it through the runtime. It keeps no checkpoint, so an interrupted fit starts again."""
    logged = run.last_step("progress")
    epochs = []
    for fit in fit_circles(training_data):
        epoch = fit.epoch
        epochs.append(epoch)
        if epoch.number > logged:
            run.log_metrics({key: value for key, value in epoch.figures().items() if key != "epoch"}, epoch.number)
        progress.info(f"epoch {epoch.number} of the search for {HOUGH}'s parameters", extra={"done": epoch.progress})
    parameters = asdict(fit.finder.parameters)
    run.log_params({f"plan.{name}": value for name, value in parameters.items()})
    validation = training_data.validation
    scored = validated(fit.finder, training_data.plan.card, validation, spec.job.project.params.gate)
    scored = timed(scored, fit.finder, validation, size=0)
    figures = _figures(scored) | {"parameters": len(parameters)}
    log_validation(run, scored, training_data, spec.job.folder, figures)
    outcome = Complete(figures["map50"] or 0.0, epochs[-1].seconds, [], scored.predictions.latency_ms[1])
    details = TrialDetails("no weights, since it has no network", tuple(epochs), figures)
    return TrialReport(outcome, details, scored.predictions)


def _shortened(training_data: TrainingData, share: float, run: Run) -> TrainingData:
    """Cut the budget to `share`, and log it. That needs the plan, since the default budget follows from the data."""
    full = training_data.plan.recipe
    epochs = full.epochs if full.minutes else full.epochs or training_data.plan.usual_epochs
    budget = {
        "epochs": epochs and math.ceil(epochs * share),
        "minutes": full.minutes and full.minutes * share,
    }
    run.log_params({f"train.{key}": value for key, value in budget.items()})
    return replace(training_data, plan=replace(training_data.plan, recipe=full.model_copy(update=budget)))


def _score(spec: TrialSpec, trained: TrainedModel, rung_scores: list[float], run: Run) -> TrialReport:
    """Score the exported file through the runtime, as the gate does. A baseline has no export, and runs in torch."""
    params = spec.job.project.params
    training_data = trained.training_data
    validation = training_data.validation
    network = trained.network()
    parameters = sum(weight.numel() for weight in network.parameters())
    graph = None
    if params.train.recipe in BASELINES:
        forward = torch_network(network)
        scored = validated(forward, training_data.plan.card, validation, params.gate)
        scored = timed(scored, forward, validation, size=4 * parameters)
    else:
        graph, scored = unchecked_graph(network, training_data, params.gate)
    figures = _figures(scored) | {"parameters": parameters}
    map50 = figures["map50"]
    if map50 is None or math.isnan(map50):
        raise ArithmeticError("The trained network's output is not a number.")
    log_validation(run, scored, training_data, spec.job.folder, figures)

    latency_ms = scored.predictions.latency_ms[1]
    too_slow = spec.search is not None and latency_ms > spec.search.max_latency_ms
    takes_the_lead = spec.search is not None and map50 > spec.search.best_map50 and not too_slow
    space = params.search.dimensions
    tuned = None
    if graph and takes_the_lead and space.keys() & NMS_SETTINGS:
        tuned = suppression.tune(Inspector(scored.card, onnx_network(graph, threads=1)), validation, space)
    outcome = Complete(map50, trained.epochs[-1].seconds, rung_scores, latency_ms, too_slow, tuned)
    return TrialReport(outcome, TrialDetails(trained.start, trained.epochs, figures), scored.predictions)


def _figures(scored: ScoredModel) -> Figures:
    metrics = Metrics(scored.with_card(replace(scored.card, threshold=COUNTED_FROM_SCORE)).evidence)
    counts = metrics.counts()
    return {
        **{key: getattr(counts, key) for key in ("tp", "fp", "fn", "precision", "recall", "f1", "mean_iou")},
        "map50": metrics.map50,
        "ap75": metrics.mean_ap(AP75),
        "map50_95": metrics.map50_95,
        **{f"ap50 {name}": value for name, value in metrics.ap().items()},
        "megabytes": scored.predictions.megabytes,
        "images_per_second": 1000 / scored.predictions.latency_ms[0],
    }
