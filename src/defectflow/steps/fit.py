"""The steps that choose the kind of model, and fit a good-parts or OK/NG network."""

import math
import time

from defectflow.config.train_groups import BudgetSettings
from defectflow.data.examples import Example
from defectflow.errors import InputError
from defectflow.files import remove, staged
from defectflow.project import code_version, digest
from defectflow.steps.job import FITS, Job, progress
from defectflow.steps.preflight import train_settings
from defectflow.training.anomaly import fit as fitting
from defectflow.training.anomaly.fit import FitData, FitSettings
from defectflow.training.anomaly.fitted import FittedModel, load_fit, save_fit
from defectflow.training.anomaly.held_out import strays
from defectflow.training.anomaly.kinds import Choice, choose
from defectflow.training.anomaly.plan import MOST_SHRUNK, make_plan
from defectflow.training.devices import choose_device

_READ_BY_A_FIT = {"epochs", "minutes", "seed", "weights", "device", "input_size", "flips", "int8", "unknown_defects"}
_SMALLEST_DEFECT = 4  # in the network's pixels
_NAMED = 5  # of the good parts that look defective
_UPDATES = 10  # of the progress that the user sees


def choose_kind(job: Job) -> Choice:
    """Choose the kind of model from the labels, and tell the user which, and what it leaves unused."""
    project = job.project
    choice = choose(job.dataset, project.params.train.unknown_defects)
    progress.info(choice.reason)
    if not choice.detector:
        unused = [f"train.{name}" for name in train_settings(project.values) if name not in _READ_BY_A_FIT]
        unused += ["search.trials"] if project.params.search.trials else []
        if unused:
            progress.warning(f"Only a detector reads {', '.join(unused)}, so this run does not.")
    return choice


def require_detector(job: Job, what: str) -> None:
    """Refuse to compare detectors' settings on labels that no detector can learn from."""
    choice = choose(job.dataset)
    if not choice.detector:
        raise InputError(
            f"{what} compares detectors, which need boxes, and these labels call for another kind of model. "
            f"{choice.reason} It has nothing to tune: 'defectflow run' fits it."
        )


def fit(job: Job, choice: Choice) -> FittedModel:
    """Fit a patch network on the job's dataset, unless the same fit has been made before."""
    kind = choice.patches or "good-parts"
    beside_detector = choice.detector
    project = job.project
    train = project.params.train
    dataset = job.dataset
    training = dataset.split("train")
    # Beside a detector, the input size, the budget and a file of weights are the detector's.
    plan = make_plan(kind, training, None if beside_detector else train.input_size)
    own_weights = train.weights == "random" or not (beside_detector or train.weights == "champion")
    settings = FitSettings(
        budget=BudgetSettings(minutes=train.minutes) if beside_detector else train.only(BudgetSettings),
        seed=train.seed,
        weights=train.weights if own_weights else "pretrained",
        flips=train.flips,
    )
    data = FitData(training, dataset.split("val"), dataset.good_classes, plan)
    folder = project.state / FITS / _digest(data, settings, project.weights_digest() if own_weights else "")
    for stale in set(folder.parent.glob("*")) - {folder}:
        remove(stale)
    start = time.monotonic()
    if folder.exists():
        progress.info(f"The finished {kind} fit is reused.")
    else:
        made = fitting.fit(data, settings, choose_device(train.device), job.folder, _show_progress)
        with staged(folder) as draft:
            draft.mkdir()
            save_fit(made, plan, draft)
    _warn_of_strays(strays(load_fit(folder).held_out, [*data.training, *data.validation]))
    if max(each.width * each.height for each in training) > MOST_SHRUNK**2 * plan.shape[0] * plan.shape[1]:
        side = math.ceil(_SMALLEST_DEFECT * max(each.width for each in training) / plan.shape[0])
        advice = "" if beside_detector else " For smaller ones, raise train.input_size."
        progress.warning(f"The {kind} network may pass a defect of under {side} pixels in these frames.{advice}")
    run = job.run()
    run.log_params({"plan.patches": kind, "plan.patch_input": "{} × {}".format(*plan.shape)})
    if not beside_detector:
        run.log_metrics({"seconds": time.monotonic() - start})
    return FittedModel(data, folder, "random weights" if settings.weights == "random" else "pretrained weights")


def _warn_of_strays(examples: list[Example]) -> None:
    if examples:
        files = ", ".join(each.file for each in examples[:_NAMED])
        more = f" and {len(examples) - _NAMED} more" if len(examples) > _NAMED else ""
        progress.warning(f"Check that these are good parts, since they are far from all the others: {files}{more}.")


def _digest(data: FitData, settings: FitSettings, weights: str) -> str:
    """Return a digest of all that decides the fitted weights: images, labels, the settings read, and code."""
    seen = [
        [(each.digest, each.group, each.boxes.tolist(), each.classes.tolist(), each.tags) for each in examples]
        for examples in (data.training, data.validation)
    ]
    return digest(seen, data.good_classes, repr(data.plan), repr(settings), weights, code_version())


def _show_progress(read: int, images: int) -> None:
    if _UPDATES * read // images > _UPDATES * (read - 1) // images:
        progress.info(f"{read} of {images} images", extra={"done": read / images})
