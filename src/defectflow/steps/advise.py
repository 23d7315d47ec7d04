"""What a run's result says beyond the gate's decision: whether more time would have helped, and what to try next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from defectflow.data.examples import Example
from defectflow.evaluation.gate import Decision
from defectflow.evaluation.predictions import Predictions, predict_examples
from defectflow.evaluation.remedies import Inspected, Symptoms, concerns_mistakes, remedies
from defectflow.evaluation.specification import ignoring_excused
from defectflow.results.run import Remedy, TrainingSummary
from defectflow.runtime import Inspector
from defectflow.steps.ancestry import Ancestry
from defectflow.steps.evaluate import Evaluation
from defectflow.steps.job import Job
from defectflow.training.trained import TrainedModel
from defectflow.training.validation import of_every_kind

_SAMPLE_PIXELS = 3e8  # of the network's input, for each split: a few seconds
_SAMPLE_IMAGES = (50, 400)


@dataclass(frozen=True)
class Advice:
    """The fields of that name in a run's result."""

    training: TrainingSummary | None
    remedies: list[Remedy]


def advise(job: Job, trained: object, evaluation: Evaluation, decision: Decision) -> Advice:
    """Sum up the training, if it had a budget. After a rejection, find out what is likeliest to help."""
    detector = trained if isinstance(trained, TrainedModel) else None
    found = []
    if decision.outcome == "rejected" and concerns_mistakes(decision.checks):
        found = remedies(_symptoms(job, detector, evaluation, decision))
    return Advice(_summary(job, detector, found) if detector else None, found)


def _summary(job: Job, trained: TrainedModel, found: Sequence[Remedy]) -> TrainingSummary:
    # Validation also looks level before a model has learned anything.
    still_improving = trained.still_improving or any(remedy.kind == "more_time" for remedy in found)
    if still_improving:
        verdict = "It was still improving, so more time would have helped."
    elif not any(len(example.boxes) for example in trained.training_data.validation):
        verdict = "No validation image has a box, so nothing shows whether more time would have helped."
    else:
        verdict = "Validation had levelled off, so more time would hardly have helped."
    minutes = trained.epochs[-1].seconds / 60
    return TrainingSummary(
        start=trained.start,
        parent=Ancestry.of_job(job).parent,
        still_improving=still_improving,
        message=f"It trained for {minutes:.1f} min from {trained.start}. {verdict}",
    )


def _symptoms(job: Job, trained: TrainedModel | None, evaluation: Evaluation, decision: Decision) -> Symptoms:
    """Run the candidate on samples of its training and validation images. The test has been inspected already."""
    dataset = job.dataset
    inspector = Inspector.load(job.model, threads=1)
    if not inspector.heat:  # only detections are wanted, and the frame check changes none of a detector's
        inspector = Inspector(replace(inspector.card, frame_check=None), inspector.network)
    fewest, most = _SAMPLE_IMAGES
    count = max(fewest, min(most, int(_SAMPLE_PIXELS / inspector.card.input_size**2)))
    training, validation = (of_every_kind(dataset.split(split), count) for split in ("train", "val"))
    return Symptoms(
        checks=decision.checks,
        card=inspector.card,
        good_classes=dataset.good_classes,
        training=dataset.split("train"),
        trained_on=_inspected(training, predict_examples(inspector, training)),
        held_out=[
            *_inspected(validation, predict_examples(inspector, validation)),
            *_inspected(evaluation.examples, evaluation.candidate.predictions),
        ],
        still_improving=trained.still_improving if trained else None,
    )


def _inspected(examples: Sequence[Example], predictions: Predictions) -> list[Inspected]:
    """Pair examples with their detections. What the rules excuse is no mistake, whether labelled or detected."""
    card = predictions.card
    pairs = []
    for example, inspection in zip(examples, predictions.inspections, strict=True):
        found = inspection.detections.defects(card.good_classes)
        frame = (example.width, example.height)
        measured = card.rules.measure(found.boxes, found.classes, frame, ranked=True, allowance=card.box_allowance)
        pairs.append(Inspected(ignoring_excused(example, card.rules, card.good_classes), found[measured.excuses == ""]))
    return pairs
