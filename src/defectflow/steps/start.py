"""Choosing what a run's training starts from. With `train.weights=champion` that is the champion, if it can be.

A teacher is an ancestor too: what it has seen is kept out of the test in the same way.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.splits.exposure import SeenImage, seen_images
from defectflow.errors import InputError
from defectflow.evaluation.gate.limits import MIN_GROUPS
from defectflow.files import remove
from defectflow.models.detector import STRIDES
from defectflow.project import digest
from defectflow.steps.ancestry import Ancestry
from defectflow.steps.exposure import seen_by, unseen_in
from defectflow.steps.job import Job, progress
from defectflow.steps.teaching import fetch_teacher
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
    train = job.project.params.train
    if train.weights != CHAMPION and not train.teacher:
        return Start(planned, _checkpoint(job, Ancestry(inputs)))
    registry = Registry(job.project)
    champion = registry.champion()
    earlier = [Ancestry.of_job(job), *([Ancestry.of_version(registry, champion)] if champion else [])]
    kept = next((each for each in earlier if each.inputs == inputs and _checkpoint(job, each).exists()), None)
    ancestry = Ancestry(inputs)
    if train.teacher:
        named = train.teacher if isinstance(train.teacher, int) else champion
        ancestry, planned = _with_teacher(job, kept.teacher if kept else named, planned, ancestry)
    if train.weights == CHAMPION:
        ancestry, planned = _with_parent(job, champion, planned, ancestry, kept)
    if ancestry != earlier[0]:
        remove(job.model)  # an interrupted run made it from another start
        ancestry.save(job)
    return Start(planned, _checkpoint(job, ancestry), ancestry.start)


def _checkpoint(job: Job, ancestry: Ancestry) -> Path:
    weights = (ancestry.parent_weights, ancestry.teacher_weights)
    name = digest(ancestry.inputs, *weights) if any(weights) else ancestry.inputs
    return job.project.state / "checkpoints" / f"{name}.pt"


def _with_teacher(
    job: Job, version: int | None, planned: TrainingData, ancestry: Ancestry
) -> tuple[Ancestry, TrainingData]:
    """Add the teacher. Nothing can stand in for it, so one that will not do is refused."""
    if version is None:
        raise InputError(
            "train.teacher is champion, but there is no champion yet. Train the teacher first, without it."
        )
    teacher = fetch_teacher(job, version, planned.plan)
    seen = _seen_too(job, version, ancestry)
    ancestry = replace(ancestry, teacher=version, teacher_weights=_digest_of(teacher.weights), seen=seen)
    try:
        validation = _validation(job, planned, seen, version)
    except _CannotGoOnError as cause:
        raise InputError(f"train.teacher cannot be used, since {cause}. Train a teacher on today's splits.") from None
    return ancestry, replace(planned, validation=validation, teacher=teacher)


def _with_parent(
    job: Job, champion: int | None, planned: TrainingData, afresh: Ancestry, kept: Ancestry | None
) -> tuple[Ancestry, TrainingData]:
    """Go on from the champion, or as the `kept` training did, or else from the pretrained weights."""
    try:
        ancestry, parent = (kept, None) if kept else _from_champion(job, champion, planned, afresh)
        if ancestry.parent:
            return ancestry, replace(
                planned,
                validation=_validation(job, planned, ancestry.seen, ancestry.parent),
                plan=at_rate(planned.plan, ancestry.rate_share),
                parent=parent,
                has_more_to_learn=ancestry.rate_share == 1,
            )
    except _CannotGoOnError as cause:
        ancestry = replace(afresh, start=f"pretrained weights, since {cause}")
    recipe = job.project.params.train.model_copy(update={"weights": "pretrained"})
    return ancestry, replace(planned, plan=TrainingData.of(job.dataset, recipe).plan)


def _from_champion(job: Job, champion: int | None, planned: TrainingData, afresh: Ancestry) -> tuple[Ancestry, Parent]:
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
    parent = Parent(files.weights, then.card.classes, then.recipe.strides or STRIDES, sources, then.recipe.prune)
    if parent.prune not in (0, planned.plan.recipe.prune):
        raise _CannotGoOnError(f"the champion, version {champion}, was pruned by another share, {parent.prune:g}")
    if not fits(parent, planned.plan):
        raise _CannotGoOnError(f"the settings ask for another backbone than that of the champion, version {champion}")

    new = [name for name, earlier in sources.items() if not earlier]
    words = f"the weights of version {champion}" + (f", which did not know {', '.join(new)}" if new else "")
    ancestry = replace(
        afresh,
        start=words,
        parent=champion,
        parent_weights=_digest_of(files.weights),
        rate_share=rate_share(parent, planned.plan),
        seen=_seen_too(job, champion, afresh),
    )
    return ancestry, parent


def _seen_too(job: Job, version: int, ancestry: Ancestry) -> list[SeenImage]:
    """Return `Ancestry.seen` with a version as one more ancestor."""
    own = set(seen_images(job.dataset))
    seen = dict.fromkeys([*ancestry.seen, *seen_by(Registry(job.project), version)])
    return [image for image in seen if image not in own]


def _digest_of(weights: Path) -> str:
    return hashlib.sha256(weights.read_bytes()).hexdigest()


def _validation(job: Job, planned: TrainingData, seen: Sequence[SeenImage], version: int) -> list[Example]:
    """Return the validation images that no ancestor trained on, if enough of them and of the test are left."""
    dataset = job.dataset
    who = f"version {version} or its ancestors"
    test, lost = unseen_in(job, dataset, "test", seen)
    if lost:
        raise _CannotGoOnError(f"the thumbnails of {lost} deleted images that {who} saw are gone from MLflow")
    if _parts(dataset, dataset.split("test"), defective=True) and not _parts(dataset, test, defective=True):
        raise _CannotGoOnError(f"{who} saw every defective test part")

    left = unseen_in(job, dataset, "val", [image for image in seen if image.trained_on]).examples
    for defective in (True, False):
        if _parts(dataset, left, defective) < min(MIN_GROUPS, _parts(dataset, dataset.split("val"), defective) / 2):
            raise _CannotGoOnError(f"{who} trained on too many of the validation images")
    files = {example.file for example in left}
    if len(files) < len(planned.validation):
        progress.info(f"{len(planned.validation) - len(files)} validation images are left out: {who} trained on them.")
    return [example for example in planned.validation if example.file in files]


def _parts(dataset: Dataset, examples: Sequence[Example], defective: bool) -> int:
    return len({example.group for example in examples if example.is_defective(dataset.good_classes) == defective})
