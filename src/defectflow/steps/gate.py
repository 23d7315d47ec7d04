"""The step that decides on the candidate."""

import math
import tempfile
from pathlib import Path
from typing import Any

from defectflow.data.dataset import Dataset
from defectflow.evaluation.gate import Decision, History, decide
from defectflow.evaluation.gate.history import LabelChanges
from defectflow.evaluation.metrics import Metrics
from defectflow.steps.attempts import Count, count_attempt
from defectflow.steps.evaluate import CANDIDATE, CHAMPION, Evaluation
from defectflow.steps.job import Job
from defectflow.stores.registry import Registry


def gate(job: Job) -> tuple[Decision, dict[str, Any]]:
    """Return the decision, and the candidate's figures on the test."""
    evaluation = Evaluation.load(job)
    candidate = evaluation.candidate
    champion = evaluation.champion.evidence if evaluation.champion else None
    decision = decide(candidate.evidence, champion, job.project.params.gate, _history(job, evaluation))

    metrics = Metrics(candidate.evidence)
    figures = metrics.headlines()
    precisions = metrics.ap()
    misses = {name: rate.value if rate else None for name, rate in metrics.misses.items()}
    run = job.run()
    run.log_metrics({f"test_{key}": value for key, value in figures.items()})
    run.log_metrics({f"test_ap50_{name}": value for name, value in precisions.items()})
    run.log_metrics({f"test_miss_rate_{name}": value for name, value in misses.items()})
    run.log_metrics(
        {"threshold": candidate.predictions.card.threshold, "latency_ms_p95": candidate.predictions.latency_ms[1]}
    )
    run.log_tags({"outcome": decision.outcome})
    detections = [CANDIDATE, CHAMPION] if evaluation.champion else [CANDIDATE]
    run.log_files(*(job.folder / name for name in detections), folder="detections")
    return decision, finite(figures) | {"ap50": precisions, "miss_rate": misses, "images": len(candidate.evidence)}


def counted(job: Job, evaluation: Evaluation) -> Count:
    """Count the job's attempt. Doing so again changes nothing."""
    network = evaluation.candidate.predictions.card.sha256
    return count_attempt(job.project, job.run(), evaluation.champion_version, network, evaluation.examples)


def finite(record: dict[str, Any]) -> dict[str, Any]:
    """Replace NaN and infinity, which JSON lacks, by None."""
    return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in record.items()}


def _history(job: Job, evaluation: Evaluation) -> History:
    version = evaluation.champion_version
    attempt = counted(job, evaluation).attempt
    if version is None:
        return History()
    earlier = {number: model.evidence for number, model in evaluation.earlier.items()}
    return History(version, attempt, earlier, _label_changes(job, evaluation, version))


def _label_changes(job: Job, evaluation: Evaluation, version: int) -> LabelChanges | None:
    """None if a setting chose other label files, since that changes no label."""
    registry = Registry(job.project)
    if registry.settings_of(version).get("data.annotations") != job.project.params.data.annotations:
        return None
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        before = Dataset.load(registry.download(version, "dataset.json", Path(scratch)), job.frozen)
    return LabelChanges.between(before.examples, evaluation.examples)
