"""The step that runs the candidate and the champion on the test images."""

import json

from defectflow.data.parts import Part
from defectflow.errors import InputError
from defectflow.evaluation.trial import Trial, run_trial
from defectflow.files import remove, write_atomically
from defectflow.report.page import Contestant
from defectflow.runtime import Card
from defectflow.steps.exposure import unseen_by
from defectflow.steps.job import Job
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry

CANDIDATE, CHAMPION = "candidate.npz", "champion.npz"


def evaluate(job: Job) -> int | None:
    """Score the file that ships, and the champion beside it. Returns the champion's version."""
    registry, dataset, record = Registry(job.project), job.dataset(), job.folder / "compared-with.json"
    if record.exists() and registry.was_champion(registry.version_of(job.run().id)):
        compared: int | None = json.loads(record.read_bytes())  # an interrupted attempt got as far as promoting
        return compared

    champion, parts, models = registry.champion(), dataset.split("test"), {CANDIDATE: job.model}
    remove(job.folder / CHAMPION)
    if champion is not None:
        models[CHAMPION] = job.folder / "champion"
        remove(models[CHAMPION])
        pull(registry, models[CHAMPION], champion)
        if not (parts := unseen_by(job, dataset, champion)):
            raise InputError(
                f"The champion, version {champion}, learned from every test image or from a copy of it, "
                "so the models cannot be compared. Put new parts into the test split."
            )
    thorough = job.project.params.gate.max_robustness_drop is not None
    for name, folder in models.items():
        run_trial(folder, parts, dataset.good_classes, Card.load(job.model), thorough).save(job.folder / name)
    write_atomically(record, json.dumps(champion))
    return champion


def contest(job: Job) -> tuple[list[Part], Contestant, Contestant | None]:
    dataset = job.dataset()
    trials = [Trial.load(path) for name in (CANDIDATE, CHAMPION) if (path := job.folder / name).exists()]
    by_file = {part.file: part for part in dataset.parts}
    parts = [by_file[file] for file in trials[0].files]
    agnostic = any(trial.card.class_agnostic for trial in trials)
    candidate, *champion = (Contestant(t, t.evidence(parts, dataset.good_classes, agnostic)) for t in trials)
    if trials[0].card.class_agnostic:
        parts = [part.as_one_class(dataset.good_classes) for part in parts]
    return parts, candidate, next(iter(champion), None)
