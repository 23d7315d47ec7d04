"""The step that runs the candidate and the champion on the test images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.evaluation.predictions import Predictions, ScoredModel
from defectflow.evaluation.robustness import predict_with_robustness
from defectflow.evaluation.shipped import ShippedModel
from defectflow.files import remove, write_atomically
from defectflow.runtime import Card
from defectflow.steps.exposure import unseen_by
from defectflow.steps.job import Job
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry

CANDIDATE = "candidate.npz"
CHAMPION = "champion.npz"
_RECORD = "compared-with.json"


@dataclass(frozen=True)
class Evaluation:
    """What the step found, as the gate and the report read it."""

    dataset: Dataset
    examples: list[Example]
    """The test images that every model was scored on."""
    candidate: ScoredModel
    champion_version: int | None
    champion: ScoredModel | None
    """None also if the champion has seen every defective test part."""
    earlier: dict[int, ScoredModel]
    """By version, the earlier champions that scored better than this one."""

    @classmethod
    def load(cls, job: Job) -> Self:
        dataset = job.dataset
        record = json.loads((job.folder / _RECORD).read_bytes())
        predictions = Predictions.load(job.folder / CANDIDATE)
        rivals = {
            version: Predictions.load(_predictions_file(job, version, record["champion"]))
            for version in record["scored"]
        }
        by_file = {example.file: example for example in dataset.examples}
        examples = [by_file[file] for file in predictions.files]
        agnostic = any(each.card.class_agnostic for each in (predictions, *rivals.values()))
        classes = {
            name
            for example in dataset.examples
            if example.split
            for name in example.defect_classes(dataset.good_classes)
        }

        def scored(predictions: Predictions) -> ScoredModel:
            return ScoredModel(
                predictions, predictions.evidence(examples, dataset.good_classes, agnostic).expecting(classes)
            )

        earlier = {version: scored(rival) for version, rival in rivals.items()}
        champion = earlier.pop(record["champion"], None)
        return cls(dataset, examples, scored(predictions), record["champion"], champion, earlier)


def evaluate(job: Job) -> int | None:
    """Score the file that ships, and the champion beside it. Returns the champion's version."""
    registry = Registry(job.project)
    record = job.folder / _RECORD
    if record.exists() and registry.was_champion(registry.version_of(job.run().id)):
        compared: int | None = json.loads(record.read_bytes())["champion"]  # an interrupted run got as far as promoting
        return compared

    dataset = job.dataset
    champion = registry.champion()
    rivals, examples = _rivals(job, dataset, [] if champion is None else [champion, *registry.ahead_of(champion)])
    folders = [job.model]
    remove(job.folder / "rivals")
    for version in rivals:
        folders.append(job.folder / "rivals" / str(version))
        pull(registry, folders[-1], version)
    names = [*Card.load(job.model).classes, *(name for example in examples for name in example.classes.tolist())]
    models = [ShippedModel(folder, names) for folder in folders]
    thorough = job.project.params.gate.max_robustness_drop is not None
    predicted = predict_with_robustness(models[:2], examples, dataset.good_classes, thorough)
    predicted += [model.predict(examples) for model in models[2:]]
    files = [job.folder / CANDIDATE, *(_predictions_file(job, version, champion) for version in rivals)]
    for predictions, file in zip(predicted, files, strict=True):
        predictions.save(file)
    write_atomically(record, json.dumps({"champion": champion, "scored": rivals}))
    return champion


def _rivals(job: Job, dataset: Dataset, versions: Sequence[int]) -> tuple[list[int], list[Example]]:
    """The versions that can be compared with, and the test images that none of them has seen."""
    rivals: list[int] = []
    examples = dataset.split("test")
    for version in versions:
        unseen = {example.file for example in unseen_by(job, dataset, version)}
        remaining = [example for example in examples if example.file in unseen]
        if not any(example.defect_classes(dataset.good_classes) for example in remaining):
            break
        rivals.append(version)
        examples = remaining
    return rivals, examples


def _predictions_file(job: Job, version: int, champion: int | None) -> Path:
    return job.folder / (CHAMPION if version == champion else f"version-{version}.npz")
