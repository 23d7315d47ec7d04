"""The step that writes the report."""

import json
import time
from dataclasses import asdict
from typing import Any

from defectflow.evaluation.gate import Decision
from defectflow.files import write_atomically
from defectflow.project import code_version
from defectflow.report.page import Facts, render
from defectflow.report.plots import plots
from defectflow.results import to_json
from defectflow.steps.evaluate import Evaluation
from defectflow.steps.gate import GateResult
from defectflow.steps.job import Job
from defectflow.training.trained import TrainedModel


def report(
    job: Job, trained: TrainedModel, evaluation: Evaluation, gated: GateResult, decision: Decision, version: int | None
) -> dict[str, Any]:
    """Write the report and log it. Returns the run's result, but for its figures and times."""
    run = job.run()
    champion_version = evaluation.champion_version
    candidate = evaluation.candidate
    champion = evaluation.champion
    examples = evaluation.examples
    if candidate.predictions.card.class_agnostic:
        examples = [example.as_one_class(job.dataset.good_classes) for example in examples]
    lineage = {
        "Finished": time.strftime("%Y-%m-%d %H:%M %Z"),
        "Dataset version": job.dataset_hash,
        "Code version": code_version(),
        "MLflow run": run.id,
        "Seed": job.project.params.train.seed,
        "Recipe": f"{job.project.params.train.recipe}, from {trained.start}",
        "Input size": f"{candidate.predictions.card.input_size} px",
        "Precision": f"{candidate.predictions.card.precision}. {candidate.predictions.card.precision_note}",
        "Model checksum (SHA-256)": candidate.predictions.card.sha256,
    }
    uses = gated.test_uses
    facts = Facts(
        job.project.params,
        job.dataset,
        examples,
        decision,
        version,
        candidate,
        champion,
        champion_version,
        uses,
        lineage,
    )
    drawn = plots(candidate.evidence, champion.evidence if champion else None, trained.epochs)
    page, path = (render(facts, drawn), job.project.state / "reports" / f"{time.strftime('%Y%m%d')}-{run.id[:8]}.html")
    write_atomically(path, page)

    checks = to_json(decision.checks)
    files = {f"plots/{name}.svg": svg.decode() for name, svg in drawn.items()}
    files |= {"report.html": page, "decision.json": json.dumps(asdict(decision) | {"checks": checks}, indent=2)}
    for name, text in files.items():
        run.log_text(text, name)
    return {
        "outcome": decision.outcome,
        "version": version,
        "compared_with": champion_version,
        "dataset": job.dataset_hash,
        "run_id": run.id,
        "report": str(path),
        "report_url": run.link("report.html"),
        "reasons": decision.reasons,
        "checks": checks,
        "more_test_images": decision.more_images,
        "threshold": candidate.predictions.card.threshold,
        "threshold_note": candidate.predictions.card.threshold_note,
        "test_uses": uses,
    }
