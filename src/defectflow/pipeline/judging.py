"""The steps that test a model, decide on it, and record the decision."""

import json
import math
import time
from dataclasses import asdict
from typing import Any

from defectflow.data.exposure import EXPOSURE_FILE, unseen_test_parts
from defectflow.data.parts import Part
from defectflow.errors import InputError, ServiceError
from defectflow.evaluation.gate import Decision, decide
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.trial import Trial, run_trial
from defectflow.files import remove, write_atomically
from defectflow.pipeline import sharing
from defectflow.pipeline.job import Job
from defectflow.project import code_version, digest
from defectflow.report.page import Contestant, Facts, render
from defectflow.report.plots import plots
from defectflow.runtime import Card
from defectflow.settings import flatten
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry

_CANDIDATE, _CHAMPION = "candidate.npz", "champion.npz"


def evaluate(job: Job) -> int | None:
    """Score the file that ships, and the champion beside it. Returns the champion's version."""
    registry, dataset, record = Registry(job.project), job.dataset(), job.folder / "compared-with.json"
    if record.exists() and registry.was_champion(registry.version_of(job.run().id)):
        compared: int | None = json.loads(record.read_bytes())  # an interrupted attempt got as far as promoting
        return compared

    champion, parts, models = registry.champion(), dataset.split("test"), {_CANDIDATE: job.model}
    remove(job.folder / _CHAMPION)
    if champion is not None:
        models[_CHAMPION] = job.folder / "champion"
        remove(models[_CHAMPION])
        pull(registry, models[_CHAMPION], champion)
        try:
            exposure = registry.download(champion, EXPOSURE_FILE, models[_CHAMPION])
        except Exception as error:
            raise ServiceError(f"The record of what version {champion} learned from cannot be read: {error}") from error
        if not (parts := unseen_test_parts(dataset, exposure)):
            raise InputError(
                f"The champion, version {champion}, learned from every test image or from a copy of it, "
                "so the models cannot be compared. Put new parts into the test split."
            )
    thorough = job.project.params.gate.max_robustness_drop is not None
    for name, folder in models.items():
        run_trial(folder, parts, dataset.good_classes, Card.load(job.model), thorough).save(job.folder / name)
    write_atomically(record, json.dumps(champion))
    return champion


def gate(job: Job) -> tuple[Decision, dict[str, Any]]:
    """The decision, and the candidate's figures on the test."""
    _, candidate, champion = _contest(job)
    metrics = Metrics(candidate.evidence)
    figures, by_class = metrics.headlines(), metrics.ap()
    decision = decide(candidate.evidence, champion.evidence if champion else None, job.project.params.gate)
    run = job.run()
    run.log_metrics({f"test_{key}": value for key, value in figures.items()})
    run.log_metrics({f"test_ap50_{name}": value for name, value in by_class.items()})
    run.log_metrics({"threshold": candidate.trial.card.threshold, "latency_ms_p95": candidate.trial.latency_ms[1]})
    run.log_tags({"outcome": decision.outcome})
    run.log_files(*(job.folder / name for name in (_CANDIDATE, _CHAMPION)[: 1 + bool(champion)]), folder="detections")
    return decision, _finite(figures) | {"ap50": by_class, "images": len(candidate.evidence)}


def register(job: Job, decision: Decision, champion: int | None, test: dict[str, Any]) -> int | None:
    headlines = {key: value for key, value in test.items() if key != "ap50"}
    facts = {"dataset": job.version, "code": code_version(), "settings": flatten(job.project.params), "test": headlines}
    if decision.outcome == "promoted":
        sharing.prepare_promotion(job.project, job.version)
    return Registry(job.project).register(job.run().id, decision, champion, facts)


def report(job: Job, decision: Decision, version: int | None, champion_version: int | None) -> dict[str, Any]:
    """Write the report and log it. Returns the run's result, but for its figures and times."""
    run, (parts, candidate, champion) = job.run(), _contest(job)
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

    checks = [_finite(asdict(check)) for check in decision.checks]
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


def _contest(job: Job) -> tuple[list[Part], Contestant, Contestant | None]:
    dataset = job.dataset()
    trials = [Trial.load(path) for name in (_CANDIDATE, _CHAMPION) if (path := job.folder / name).exists()]
    by_file = {part.file: part for part in dataset.parts}
    parts = [by_file[file] for file in trials[0].files]
    agnostic = any(trial.card.class_agnostic for trial in trials)
    candidate, *champion = (Contestant(t, t.evidence(parts, dataset.good_classes, agnostic)) for t in trials)
    if trials[0].card.class_agnostic:
        parts = [part.as_one_class(dataset.good_classes) for part in parts]
    return parts, candidate, next(iter(champion), None)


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


def _finite(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity."""
    return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in record.items()}
