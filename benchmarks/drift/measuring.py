"""Judging each test image of a project once as it is and once under each change, for simulated lines to draw from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from benchmarks.camera_failures import Case
from defectflow.export.reference import with_reference
from defectflow.export.sampling import shuffled
from defectflow.recording.entries import Entry, Origin
from defectflow.results.drift import SignalName
from defectflow.runtime import Card
from defectflow.runtime.images import Pixels, read_image

_GOOD = 100  # the most test images of each kind that are measured
_DEFECTIVE = 30
_COPIES = 2  # near-identical ones of each
_OTHERS = 30  # of each other product


def _shifted(across: float, down: float, fill: int, image: Pixels) -> Pixels:
    height, width = image.shape[:2]
    move = np.array([[1, 0, round(across * width)], [0, 1, round(down * height)]], np.float32)
    return cv2.warpAffine(image, move, (width, height), borderMode=fill)


CHANGES: dict[str, tuple[SignalName, Callable[[Pixels], Pixels]]] = {
    "lamp": ("light", partial(cv2.convertScaleAbs, alpha=0.7)),
    "blur": ("focus", partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=2)),
    "shift, black": ("framing", partial(_shifted, -0.1, 0, cv2.BORDER_CONSTANT)),
    "shift, repeated": ("framing", partial(_shifted, 0, 0.1, cv2.BORDER_REPLICATE)),
    "shift, mirrored": ("framing", partial(_shifted, 0.1, 0, cv2.BORDER_REFLECT)),
}
"""The signal that should name each change. What a shifted camera would newly see is made up in three ways."""


@dataclass(frozen=True)
class Measured:
    """What one model made of its test images."""

    card: Card
    training_share: float
    """Of defective parts."""
    is_defective: list[bool]
    steady: list[list[Entry]]
    """For each image, it and its near-identical copies."""
    changed: dict[str, list[Entry]]
    """For each change, an entry for each image."""
    others: dict[str, list[Entry]]
    """For each other product, some of its images."""


def measure(case: Case, others: Sequence[Case], seed: int) -> Measured:
    """Judge a case's test images, their changed copies, and the other cases' images."""
    dataset = case.dataset
    card = case.inspector.card if case.inspector.card.reference else with_reference(case.inspector.card, dataset)
    random = np.random.default_rng(seed)

    def judged(image: Pixels) -> Entry:
        inspection = case.inspector.inspect(image, channels="rgb", for_record=True)
        return Entry.of(inspection, card, None, 0, Origin(time=0))

    test = shuffled(dataset.split("test"))
    good = [each for each in test if not each.is_defective(dataset.good_classes)][:_GOOD]
    defective = [each for each in test if each.is_defective(dataset.good_classes)][: _DEFECTIVE if good else _GOOD]
    images = [read_image(each.path) for each in good + defective]
    return Measured(
        card=card,
        training_share=float(np.mean([each.is_defective(dataset.good_classes) for each in dataset.split("train")])),
        is_defective=[False] * len(good) + [True] * len(defective),
        steady=[[judged(image), *(judged(_again(image, random)) for _ in range(_COPIES))] for image in images],
        changed={name: [judged(change(image)) for image in images] for name, (_, change) in CHANGES.items()},
        others={
            other.name: [judged(_in_place_of(other, row, images[0])) for row in range(_OTHERS)] for other in others
        },
    )


def without_reference(measured: Measured) -> Measured:
    """Return the same measurements, for a model that was stored before cards had a reference."""
    return replace(measured, card=replace(measured.card, reference=None))


def _again(image: Pixels, random: np.random.Generator) -> Pixels:
    """Return the next frame of the same part: moved by a pixel, with a little flicker and sensor noise."""
    move = np.hstack([np.eye(2), random.integers(-1, 2, (2, 1))])
    moved = cv2.warpAffine(image, move, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    noise = 1.5 * random.standard_normal((*image.shape[:2], 1), np.float32)
    return np.asarray((moved * np.float32(random.uniform(0.98, 1.02)) + noise).clip(0, 255).round(), np.uint8)


def _in_place_of(other: Case, row: int, own: Pixels) -> Pixels:
    """Return an image of another product at the size of this camera's, so that its size gives nothing away."""
    examples = shuffled(other.dataset.split("test"))
    return cv2.resize(read_image(examples[row % len(examples)].path), own.shape[1::-1], interpolation=cv2.INTER_AREA)
