"""The step that writes the report."""

import json
import time

from defectflow.evaluation.review import review_curve
from defectflow.files import write_atomically
from defectflow.project import code_version
from defectflow.report.page import Facts, render
from defectflow.report.plots import plots
from defectflow.results import to_json
from defectflow.results.run import RunResult
from defectflow.runtime import Card
from defectflow.steps.advise import advise
from defectflow.steps.evaluate import Evaluation
from defectflow.steps.gate import GateResult
from defectflow.steps.job import Job
from defectflow.stores.registry import Registration
from defectflow.training.anomaly.fitted import FittedModel
from defectflow.training.trained import TrainedModel


def report(
    job: Job, trained: TrainedModel | FittedModel, evaluation: Evaluation, gated: GateResult, registration: Registration
) -> RunResult:
    """Write the report and log it. Returns the run's result, to which the flow adds its search and its times."""
    run = job.run()
    decision = registration.decision
    candidate = evaluation.candidate
    champion = evaluation.champion
    examples = evaluation.examples
    if candidate.card.class_agnostic:
        examples = [example.as_one_class(job.dataset.good_classes) for example in examples]
    curve = review_curve(candidate.evidence)
    # The curve says something only where a review is asked for, or would have a mistake to mend.
    is_telling = bool(candidate.card.rules.review_share or curve[0].escape_rate or curve[0].overkill_rate)
    review = curve if is_telling and len(curve) > 1 else []
    advice = advise(job, trained, evaluation, decision)
    facts = Facts(
        job.project.params,
        job.dataset,
        examples,
        decision,
        registration.version,
        candidate,
        champion,
        evaluation.champion_version,
        gated.test_uses,
        _lineage(job, run.id, trained, candidate.card),
        job.model,
        review,
        advice.training,
        advice.remedies,
    )
    drawn = plots(candidate.evidence, champion.evidence if champion else None, trained.epochs, review)
    page = render(facts, drawn)
    path = job.project.state / "reports" / f"{time.strftime('%Y%m%d')}-{run.id[:8]}.html"
    write_atomically(path, page)

    for name, svg in drawn.items():
        run.log_text(svg.decode(), f"plots/{name}.svg")
    run.log_text(page, "report.html")
    run.log_text(json.dumps(to_json(decision), indent=2), "decision.json")
    result = RunResult(
        outcome=decision.outcome,
        version=registration.version,
        same_as=registration.same_as,
        compared_with=evaluation.champion_version,
        dataset=job.dataset_hash,
        run_id=run.id,
        report=str(path),
        report_url=run.link("report.html"),
        reasons=decision.reasons,
        checks=decision.checks,
        more_test_images=decision.more_images,
        threshold=candidate.card.threshold,
        threshold_note=candidate.card.threshold_note,
        test_uses=gated.test_uses,
        test=gated.figures,
        kind=candidate.card.kind,
        training=advice.training,
        remedies=advice.remedies,
    )
    return result.as_unchanged() if registration.is_unchanged else result


def _lineage(job: Job, run_id: str, trained: TrainedModel | FittedModel, card: Card) -> dict[str, str]:
    """The rows of the report's table of where the model comes from."""
    method = job.project.params.train.recipe if card.finds_classes else card.kind
    return {
        "Finished": time.strftime("%Y-%m-%d %H:%M %Z"),
        "Dataset version": job.dataset_hash,
        "Code version": code_version(),
        "MLflow run": run_id,
        "Seed": str(job.project.params.train.seed),
        "Recipe": f"{method}, from {trained.start}",
        "Input size": f"{card.input_size} px",
        "Precision": f"{card.precision}. {card.precision_note}",
        "Model checksum (SHA-256)": card.sha256,
        **({"Checksum of anomaly.onnx": card.anomaly_sha256} if card.anomaly_sha256 else {}),
    }
