"""The step that runs the candidate and the champion on the test images."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from defectflow.data.examples import Example
from defectflow.data.renaming import Renaming
from defectflow.evaluation.predictions import Predictions, ScoredModel, score_models
from defectflow.evaluation.robustness import predict_with_robustness
from defectflow.evaluation.shipped import ShippedModel
from defectflow.evaluation.specification import is_rejectable
from defectflow.files import write_atomically
from defectflow.results import from_json, to_json
from defectflow.runtime import Card
from defectflow.steps.exposure import unseen_by, unseen_by_candidate
from defectflow.steps.job import Job, progress
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry


@dataclass(frozen=True)
class Evaluation:
    """The candidate and its rivals, scored on the same test images."""

    examples: list[Example]
    candidate: ScoredModel
    champion_version: int | None
    champion: ScoredModel | None
    """None also if the champion has seen every defective test part."""
    earlier: dict[int, ScoredModel]
    """By version, the earlier champions that scored better than this one."""


@dataclass(frozen=True)
class _Rivals:
    champion: int | None
    scored: list[int]
    """The champion and those ahead of it, as far as the test holds defective parts that they have not seen."""


def evaluate(job: Job, model: Path) -> Evaluation:
    """Score the model folder that ships, and the champion beside it."""
    registry = Registry(job.project)
    record = job.folder / "compared-with.json"
    if record.exists() and registry.was_champion(registry.version_of(job.run().id)):
        # An interrupted run got as far as promoting. The comparison that it made then still holds.
        rivals = from_json(_Rivals, json.loads(record.read_bytes()))
        return _scored(job, rivals, [Predictions.load(file) for file in _files(job, rivals)])

    rivals, examples = _rivals(job, registry)
    predicted = _predict(job, registry, model, rivals.scored, examples)
    files = _files(job, rivals)
    for predictions, file in zip(predicted, files, strict=True):
        predictions.save(file)
    job.run().log_files(*files[:2], folder="detections")
    write_atomically(record, json.dumps(to_json(rivals)))
    return _scored(job, rivals, predicted)


def _rivals(job: Job, registry: Registry) -> tuple[_Rivals, list[Example]]:
    """The versions that can be compared with, and the test images that none of them has seen."""
    dataset = job.dataset
    rules = job.rules
    champion = registry.champion()
    examples = unseen_by_candidate(job)
    scored = []
    for version in [] if champion is None else [champion, *registry.ahead_of(champion)]:
        unseen = {example.file for example in unseen_by(job, dataset, version)}
        remaining = [example for example in examples if example.file in unseen]
        if not any(is_rejectable(example, rules, dataset.good_classes) for example in remaining):
            break
        scored.append(version)
        examples = remaining
    if left_out := len(dataset.split("test")) - len(examples):
        progress.info(f"{left_out} test images are left out: a champion or an ancestor learned from them or copies.")
    return _Rivals(champion, scored), examples


def _predict(
    job: Job, registry: Registry, candidate: Path, versions: Sequence[int], examples: Sequence[Example]
) -> list[Predictions]:
    """The candidate's predictions, then each version's. Only the first two get robustness and latency."""
    names = [*Card.load(candidate).classes, *(name for example in examples for name in example.classes.tolist())]
    thorough = job.project.params.gate.max_robustness_drop is not None
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        models = [ShippedModel(candidate, names)]
        for version in versions:
            folder = Path(scratch, str(version))
            pull(registry, folder, version)
            models.append(ShippedModel(folder, names, Renaming(job.project.params.data.classes)))
        measured = predict_with_robustness(models[:2], examples, job.dataset.good_classes, thorough, job.rules)
        return measured + [model.predict(examples) for model in models[2:]]


def _scored(job: Job, rivals: _Rivals, predicted: Sequence[Predictions]) -> Evaluation:
    dataset = job.dataset
    by_file = {example.file: example for example in dataset.examples}
    examples = [by_file[file] for file in predicted[0].files]
    used = [example for example in dataset.examples if example.split]
    candidate, *others = score_models(predicted, examples, dataset.good_classes, job.rules, used)
    earlier = dict(zip(rivals.scored[1:], others[1:], strict=True))
    return Evaluation(examples, candidate, rivals.champion, others[0] if others else None, earlier)


def _files(job: Job, rivals: _Rivals) -> list[Path]:
    names = ("champion" if version == rivals.champion else f"version-{version}" for version in rivals.scored)
    return [job.folder / f"{name}.npz" for name in ("candidate", *names)]
