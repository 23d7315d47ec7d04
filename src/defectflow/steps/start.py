"""Choosing what a run's training starts from. With `train.weights=champion` that is the champion, if it can be."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.splits.exposure import seen_images
from defectflow.evaluation.gate.limits import MIN_GROUPS
from defectflow.files import remove
from defectflow.models.detector import STRIDES
from defectflow.project import digest
from defectflow.steps.ancestry import Ancestry
from defectflow.steps.exposure import seen_by, unseen_in
from defectflow.steps.job import Job, progress
from defectflow.stores.champion import CHAMPION
from defectflow.stores.registry import Registry
from defectflow.stores.version_files import TRAINING_FOLDER
from defectflow.training.parent import Parent, class_sources
from defectflow.training.plan import TrainingData
from defectflow.training.transfer import at_rate, fits, rate_share
from defectflow.training.weights import read_plan


@dataclass(frozen=True)
class Start:
    """A training that is ready to begin, or to go on from its checkpoint."""

    training_data: TrainingData
    checkpoint: Path
    words: str = ""
    """What it starts from, if `train.weights` does not say."""


class _CannotGoOnError(Exception):
    """Training must start afresh. The message is the cause, as a clause."""


def choose_start(job: Job, planned: TrainingData, inputs: str) -> Start:
    """Choose the start, and record it as the job's ancestry. `inputs` is the digest of the `planned` training.

    The job's own training is kept though the champion has changed since. So is the champion's own, if it had the same
    inputs: a run that is only judged differently does not train on the same data a second time.
    """
    if job.project.params.train.weights != CHAMPION:
        return Start(planned, _checkpoint(job, Ancestry(inputs)))
    registry = Registry(job.project)
    champion = registry.champion()
    earlier = [Ancestry.of_job(job), *([Ancestry.of_version(registry, champion)] if champion else [])]
    ancestry = next((each for each in earlier if each.inputs == inputs and _checkpoint(job, each).exists()), None)
    parent = None
    try:
        if ancestry is None:
            ancestry, parent = _from_champion(job, champion, planned, inputs)
        if ancestry.parent:
            plan = at_rate(planned.plan, ancestry.rate_share)
            validation = _validation(job, planned, ancestry)
            planned = TrainingData(planned.training, validation, plan, parent, ancestry.rate_share == 1)
    except _CannotGoOnError as cause:
        ancestry = Ancestry(inputs, f"pretrained weights, since {cause}")
    if not ancestry.parent:
        planned = TrainingData.of(job.dataset, job.project.params.train.model_copy(update={"weights": "pretrained"}))
    if ancestry != earlier[0]:
        remove(job.model)  # an interrupted run made it from another start
        ancestry.save(job)
    return Start(planned, _checkpoint(job, ancestry), ancestry.start)


def _checkpoint(job: Job, ancestry: Ancestry) -> Path:
    name = digest(ancestry.inputs, ancestry.parent_weights) if ancestry.parent else ancestry.inputs
    return job.project.state / "checkpoints" / f"{name}.pt"


def _from_champion(job: Job, champion: int | None, planned: TrainingData, inputs: str) -> tuple[Ancestry, Parent]:
    """Fetch the champion's weights, and its record of what it has seen."""
    if champion is None:
        raise _CannotGoOnError("there is no champion yet")
    registry = Registry(job.project)
    if not registry.version(champion).has_weights:
        raise _CannotGoOnError(f"the champion, version {champion}, was registered without a detector's weights")
    remove(job.folder / TRAINING_FOLDER)
    files = registry.fetch_training(champion, job.folder)
    then = read_plan(files.plan)
    renamed_then = registry.settings_of(champion).get("data.classes") or {}
    sources = class_sources(then.card, planned.plan.card, renamed_then, job.project.params.data.classes)
    parent = Parent(files.weights, then.card.classes, then.recipe.strides or STRIDES, sources)
    if not fits(parent, planned.plan):
        raise _CannotGoOnError(f"the settings ask for another backbone than that of the champion, version {champion}")

    own = set(seen_images(job.dataset))
    seen = [image for image in dict.fromkeys(seen_by(registry, champion)) if image not in own]
    new = [name for name, earlier in sources.items() if not earlier]
    words = f"the weights of version {champion}" + (f", which did not know {', '.join(new)}" if new else "")
    weights = hashlib.sha256(files.weights.read_bytes()).hexdigest()
    return Ancestry(inputs, words, champion, weights, rate_share(parent, planned.plan), seen), parent


def _validation(job: Job, planned: TrainingData, ancestry: Ancestry) -> list[Example]:
    """Return the validation images that no ancestor trained on, if enough of them and of the test are left."""
    dataset = job.dataset
    who = f"version {ancestry.parent} or its ancestors"
    test, lost = unseen_in(job, dataset, "test", ancestry.seen)
    if lost:
        raise _CannotGoOnError(f"the thumbnails of {lost} deleted images that {who} saw are gone from MLflow")
    if _parts(dataset, dataset.split("test"), defective=True) and not _parts(dataset, test, defective=True):
        raise _CannotGoOnError(f"{who} saw every defective test part")

    left = unseen_in(job, dataset, "val", [image for image in ancestry.seen if image.trained_on]).examples
    for defective in (True, False):
        if _parts(dataset, left, defective) < min(MIN_GROUPS, _parts(dataset, dataset.split("val"), defective) / 2):
            raise _CannotGoOnError(f"{who} trained on too many of the validation images")
    files = {example.file for example in left}
    if len(files) < len(planned.validation):
        progress.info(f"{len(planned.validation) - len(files)} validation images are left out: {who} trained on them.")
    return [example for example in planned.validation if example.file in files]


def _parts(dataset: Dataset, examples: Sequence[Example], defective: bool) -> int:
    return len({example.group for example in examples if example.is_defective(dataset.good_classes) == defective})
