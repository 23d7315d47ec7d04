"""The step that decides on the candidate."""

import math
from typing import Any

from defectflow.evaluation.gate import Decision, decide
from defectflow.evaluation.metrics import Metrics
from defectflow.steps.evaluate import CANDIDATE, CHAMPION, contest
from defectflow.steps.job import Job


def gate(job: Job) -> tuple[Decision, dict[str, Any]]:
    """The decision, and the candidate's figures on the test."""
    _, candidate, champion = contest(job)
    metrics = Metrics(candidate.evidence)
    figures, by_class = metrics.headlines(), metrics.ap()
    decision = decide(candidate.evidence, champion.evidence if champion else None, job.project.params.gate)
    run = job.run()
    run.log_metrics({f"test_{key}": value for key, value in figures.items()})
    run.log_metrics({f"test_ap50_{name}": value for name, value in by_class.items()})
    run.log_metrics({"threshold": candidate.trial.card.threshold, "latency_ms_p95": candidate.trial.latency_ms[1]})
    run.log_tags({"outcome": decision.outcome})
    run.log_files(*(job.folder / name for name in (CANDIDATE, CHAMPION)[: 1 + bool(champion)]), folder="detections")
    return decision, finite(figures) | {"ap50": by_class, "images": len(candidate.evidence)}


def finite(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity."""
    return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in record.items()}
