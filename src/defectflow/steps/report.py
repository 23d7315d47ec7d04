"""The step that writes the report."""

import json
import time
from dataclasses import asdict
from typing import Any

from defectflow.data.parts import Part
from defectflow.evaluation.gate import Decision
from defectflow.files import write_atomically
from defectflow.project import code_version, digest
from defectflow.report.page import Facts, render
from defectflow.report.plots import plots
from defectflow.steps.evaluate import contest
from defectflow.steps.gate import finite
from defectflow.steps.job import Job


def report(job: Job, decision: Decision, version: int | None, champion_version: int | None) -> dict[str, Any]:
    """Write the report and log it. Returns the run's result, but for its figures and times."""
    run, (parts, candidate, champion) = job.run(), contest(job)
    training = json.loads((job.folder / "training.json").read_bytes())
    lineage = {
        "Finished": time.strftime("%Y-%m-%d %H:%M %Z"),
        "Dataset version": job.version,
        "Code version": code_version(),
        "MLflow run": run.id,
        "Seed": job.project.params.train.seed,
        "Recipe": f"{job.project.params.train.recipe}, from {training['start']}",
        "Input size": f"{candidate.trial.card.input_size} px",
        "Precision": f"{candidate.trial.card.precision}. {candidate.trial.card.precision_note}",
        "Model checksum (SHA-256)": candidate.trial.card.sha256,
    }
    uses = _count_use(job, run.id, parts)
    facts = Facts(
        job.project.params,
        job.dataset(),
        parts,
        decision,
        version,
        candidate,
        champion,
        champion_version,
        uses,
        lineage,
    )
    drawn = plots(candidate.evidence, champion.evidence if champion else None, training["epochs"])
    page, path = (render(facts, drawn), job.project.state / "reports" / f"{time.strftime('%Y%m%d')}-{run.id[:8]}.html")
    write_atomically(path, page)

    checks = [finite(asdict(check)) for check in decision.checks]
    files = {f"plots/{name}.svg": svg.decode() for name, svg in drawn.items()}
    files |= {"report.html": page, "decision.json": json.dumps(asdict(decision) | {"checks": checks}, indent=2)}
    for name, text in files.items():
        run.log_text(text, name)
    return {
        "outcome": decision.outcome,
        "version": version,
        "compared_with": champion_version,
        "dataset": job.version,
        "run_id": run.id,
        "report": str(path),
        "report_url": run.link("report.html"),
        "reasons": decision.reasons,
        "checks": checks,
        "more_test_images": decision.more_images,
        "threshold": candidate.trial.card.threshold,
        "threshold_note": candidate.trial.card.threshold_note,
        "test_uses": uses,
    }


def _count_use(job: Job, run_id: str, parts: list[Part]) -> int:
    """How many runs have been judged on at least half of these images, so that a few new ones reset nothing."""
    path, images = job.project.state / "test-uses.json", sorted(part.digest for part in parts)
    tests = json.loads(path.read_bytes()) if path.exists() else {}
    runs = tests.setdefault(digest(images), {"images": images, "runs": []})["runs"]
    runs[:] = sorted({*runs, run_id})
    write_atomically(path, json.dumps(tests))
    return sum(
        len(test["runs"]) for test in tests.values() if 2 * len(set(images) & set(test["images"])) >= len(images)
    )
