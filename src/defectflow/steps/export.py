"""The step that makes the model folder."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.learned import Learned
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Figures, ScoredModel
from defectflow.export.accept import best_graph
from defectflow.export.folder import RUNTIME_PACKAGE, write_model
from defectflow.export.patch_accept import Candidate, Demands, PatchGraph, alone, beside, best_patch_graph
from defectflow.export.reference import with_reference
from defectflow.models.build import TrainableNetwork
from defectflow.project import code_version
from defectflow.report.galleries import example_pictures
from defectflow.runtime import Card
from defectflow.runtime.card import ANOMALY_FILE, NETWORK_FILE
from defectflow.steps.exposure import learned_digests, log_exposure
from defectflow.steps.job import Job
from defectflow.stores.flavour import log_model
from defectflow.stores.tracking import VALIDATED, VALIDATION_FOLDER, Run
from defectflow.stores.version_files import PLAN_FILE, TRAINING_FOLDER, WEIGHTS_FILE
from defectflow.training.anomaly.fit import FitData
from defectflow.training.anomaly.fitted import FittedModel, load_fit
from defectflow.training.plan import Plan, TrainingData
from defectflow.training.trained import TrainedModel
from defectflow.training.weights import save_network


@dataclass(frozen=True)
class ExportedModel:
    """A model folder that is ready to ship."""

    folder: Path
    card: Card


def log_validation(
    run: Run, scored: ScoredModel, training_data: TrainingData | FitData, scratch: Path, more: Figures | None = None
) -> None:
    """Log figures and pictures for MLflow's pages, and the detections and labels that `compare` reads."""
    predictions = scored.predictions
    good = predictions.card.good_classes
    figures = Metrics(scored.evidence).headlines() | (more or {})
    run.log_metrics({f"final_{key}": value for key, value in figures.items()})
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        predictions.save(folder / "detections.npz")
        Dataset(training_data.validation, good, []).save(folder / "labels.json")
        for number, picture in enumerate(example_pictures(training_data.validation, predictions), 1):
            (folder / f"example-{number}.jpg").write_bytes(picture.jpeg)
        run.log_folder(folder, VALIDATION_FOLDER)
    run.log_tags({VALIDATED: "true"})


def export(job: Job, trained: TrainedModel | FittedModel, fitted: FittedModel | None = None) -> ExportedModel:
    """Make the model folder unless an interrupted run has made it, and log it to the job's run.

    `fitted` is the patch network that ships beside a detector, if one does.
    """
    run = job.run()
    if not job.model.exists():
        if isinstance(trained, FittedModel):
            fitted = trained
            candidate = _patches_alone(job, trained)
        else:
            candidate = _detector(job, trained, fitted)
        card = with_reference(candidate.scored.card, job.dataset)
        lineage = {
            "recipe": job.project.params.train.recipe if card.finds_classes else card.kind,
            "dataset": job.dataset_hash,
            "code": code_version(),
            "run_id": run.id,
        }
        if fitted:
            run.log_folder(fitted.folder, TRAINING_FOLDER)
        learned = Learned.of(learned_digests(job), job.project.params.data)
        graphs = candidate.graphs
        write_model(graphs[NETWORK_FILE], replace(card, lineage=lineage), job.model, learned, graphs.get(ANOMALY_FILE))
    log_model(run, job.model, RUNTIME_PACKAGE)
    run.log_files(*(job.folder / name for name in ("dataset.json", job.project.ledger.name)))
    log_exposure(job)
    return ExportedModel(job.model, Card.load(job.model))


def _detector(job: Job, trained: TrainedModel, fitted: FittedModel | None) -> Candidate:
    training_data = trained.training_data
    network = trained.network()
    demands = _demands(job)
    graph, scored = best_graph(network, training_data, demands.gate, demands.rules)
    candidate = Candidate({NETWORK_FILE: graph}, scored)
    if fitted:
        candidate = beside(candidate, _patch_graph(job, fitted), training_data.validation, demands)
    log_validation(job.run(), candidate.scored, training_data, job.folder)
    _log_weights(job.run(), network, training_data.plan, job.folder)
    return candidate


def _patches_alone(job: Job, fitted: FittedModel) -> Candidate:
    candidate = alone(_patch_graph(job, fitted), fitted.data, _demands(job))
    log_validation(job.run(), candidate.scored, fitted.data, job.folder)
    return candidate


def _patch_graph(job: Job, fitted: FittedModel) -> PatchGraph:
    return best_patch_graph(load_fit(fitted.folder), fitted.data, job.project.params.train.int8)


def _demands(job: Job) -> Demands:
    dataset = job.dataset
    good = {each.group for each in dataset.split("test") if not each.is_defective(dataset.good_classes)}
    return Demands(job.project.params.gate, job.rules, len(good))


def _log_weights(run: Run, network: TrainableNetwork, plan: Plan, scratch: Path) -> None:
    """Log what further training starts from. It stays out of the folder that ships, which needs no torch."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        save_network(network, plan, folder / WEIGHTS_FILE, folder / PLAN_FILE)
        run.log_folder(folder, TRAINING_FOLDER)
