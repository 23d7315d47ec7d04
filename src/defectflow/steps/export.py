"""The step that makes the model folder."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Figures, ScoredModel
from defectflow.export.accept import best_graph
from defectflow.export.folder import RUNTIME_PACKAGE, write_model
from defectflow.models.build import TrainableNetwork
from defectflow.project import code_version
from defectflow.report.galleries import example_pictures
from defectflow.runtime import Card
from defectflow.steps.exposure import log_exposure
from defectflow.steps.job import Job
from defectflow.stores.flavour import log_model
from defectflow.stores.tracking import VALIDATED, VALIDATION_FOLDER, Run
from defectflow.stores.version_files import PLAN_FILE, TRAINING_FOLDER, WEIGHTS_FILE
from defectflow.training.plan import Plan, TrainingData
from defectflow.training.trained import TrainedModel
from defectflow.training.weights import save_network


@dataclass(frozen=True)
class ExportedModel:
    """A model folder that is ready to ship."""

    folder: Path
    card: Card


def log_validation(
    run: Run, scored: ScoredModel, training_data: TrainingData, scratch: Path, more: Figures | None = None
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


def export(job: Job, trained: TrainedModel) -> ExportedModel:
    """Make the model folder, unless an interrupted run has made it, and log it to the job's run."""
    run = job.run()
    if not job.model.exists():
        training_data = trained.training_data
        lineage = {
            "recipe": training_data.plan.recipe.recipe,
            "dataset": job.dataset_hash,
            "code": code_version(),
            "run_id": run.id,
        }
        network = trained.network()
        graph, scored = best_graph(network, training_data, job.project.params.gate, job.rules)
        log_validation(run, scored, training_data, job.folder)
        _log_weights(run, network, training_data.plan, job.folder)
        write_model(graph, replace(scored.card, lineage=lineage), job.model)
    log_model(run, job.model, RUNTIME_PACKAGE)
    run.log_files(*(job.folder / name for name in ("dataset.json", job.project.ledger.name)))
    log_exposure(job)
    return ExportedModel(job.model, Card.load(job.model))


def _log_weights(run: Run, network: TrainableNetwork, plan: Plan, scratch: Path) -> None:
    """Log what further training starts from. It stays out of the folder that ships, which needs no torch."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        save_network(network, plan, folder / WEIGHTS_FILE, folder / PLAN_FILE)
        run.log_folder(folder, TRAINING_FOLDER)
