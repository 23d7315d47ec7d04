"""The step that decides on the candidate."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.evaluation.gate import Decision, History, decide
from defectflow.evaluation.gate.labels import LabelChanges
from defectflow.evaluation.metrics import Metrics
from defectflow.results.gate import TestFigures
from defectflow.steps.attempts import count_attempt
from defectflow.steps.evaluate import Evaluation
from defectflow.steps.job import Job
from defectflow.stores.registry import Registry


@dataclass(frozen=True)
class GateResult:
    """The gate's decision, with the figures that it rests on."""

    decision: Decision
    figures: TestFigures
    test_uses: int
    """How many runs have been judged on at least half of these test images."""


def gate(job: Job, evaluation: Evaluation) -> GateResult:
    """Decide on the candidate, and log its figures on the test."""
    candidate = evaluation.candidate
    champion = evaluation.champion
    run = job.run()
    # The champion's own model takes no chance of replacing it, so it uses up no attempt.
    is_champion = champion is not None and champion.card.fingerprint == candidate.card.fingerprint
    opponent = None if is_champion else evaluation.champion_version
    count = count_attempt(job.project, run, opponent, candidate.card.sha256, evaluation.examples)
    history = _history(job, evaluation, 1 if is_champion else count.attempt)
    decision = decide(candidate.evidence, champion.evidence if champion else None, job.project.params.gate, history)

    metrics = Metrics(candidate.evidence)
    figures = metrics.figures()
    scalars = metrics.headlines() | {"auroc": figures.auroc, "review_rate": figures.review_rate}
    run.log_metrics(
        {f"test_{key}": value for key, value in scalars.items()}
        | {f"test_ap50_{name}": value for name, value in figures.ap50.items()}
        | {f"test_miss_rate_{name}": value for name, value in figures.miss_rate.items()}
        | {"threshold": candidate.card.threshold, "latency_ms_p95": candidate.evidence.latency_ms}
    )
    run.log_tags({"outcome": decision.outcome})
    return GateResult(decision, figures, count.test_uses)


def _history(job: Job, evaluation: Evaluation, attempt: int) -> History:
    version = evaluation.champion_version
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
