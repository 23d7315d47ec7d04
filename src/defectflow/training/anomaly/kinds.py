"""Which kind of model a dataset's labels call for."""

from dataclasses import dataclass
from typing import Literal

from defectflow.data.dataset import Dataset
from defectflow.errors import InputError
from defectflow.runtime.card import ANOMALY

PatchKind = Literal["good-parts", "ok-ng"]

_FEW_BOXED = 10  # training images; under that, a detector is not worth more than the verdicts beside them


@dataclass(frozen=True)
class Choice:
    """The networks that a run makes, and why."""

    detector: bool
    patches: PatchKind | None
    """The kind of patch network, which ships alone or beside the detector."""
    reason: str
    """A sentence for the user."""


def choose(dataset: Dataset, unknown_defects: bool = False) -> Choice:
    """Choose from the training and validation labels. The test's have no say."""
    choice = _by_labels(dataset, unknown_defects)
    if choice.detector and choice.patches and any(ANOMALY in each.classes for each in dataset.split("train")):
        raise InputError(
            f"{choice.reason} That model reports the class {ANOMALY}, and so do your boxes. "
            f"Rename theirs, as with --set 'data.classes={{{ANOMALY}: defect}}'."
        )
    return choice


def _by_labels(dataset: Dataset, unknown_defects: bool) -> Choice:
    good_classes = dataset.good_classes
    training = dataset.split("train")
    defective = [each for each in training if each.is_defective(good_classes)]
    held_out = [each for each in dataset.split("val") if each.is_defective(good_classes)]
    good = len(training) - len(defective)
    unboxed = sum(bool(each.tags) for each in defective)
    boxed = len(defective) - unboxed
    if not (good or boxed):
        raise InputError("The training split has neither a good part nor a box. Add photos of good parts.")
    if not (defective and held_out):
        lack = "validation has no defective image to check it on" if defective else "no defective one"
        return Choice(False, "good-parts", f"A good-parts model: training has {good} good images, and {lack}.")
    if good and unboxed and (boxed < _FEW_BOXED or all(each.tags for each in held_out)):
        boxes = f"only {boxed} of them with boxes" if boxed else "without boxes"
        return Choice(
            False, "ok-ng", f"An OK/NG model: training has {good} good and {len(defective)} NG images, {boxes}."
        )
    labels = f"training has {boxed} images with defect boxes"
    if good and unboxed:
        return Choice(True, "ok-ng", f"A detector with an OK/NG model beside it: {labels}, and {unboxed} NG without.")
    if not unknown_defects:
        return Choice(True, None, f"A detector: {labels}.")
    for split, name in (("train", "training"), ("val", "validation")):
        if all(each.is_defective(good_classes) for each in dataset.split(split)):
            raise InputError(
                f"train.unknown_defects learns from good parts, and the {name} split has none. "
                "Add photos of good parts, or turn it off."
            )
    return Choice(True, "good-parts", f"A detector with a good-parts model beside it: {labels}, and {good} good ones.")
