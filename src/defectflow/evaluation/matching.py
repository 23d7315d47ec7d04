"""Matching detections to labelled boxes, by COCO's rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.runtime import Detections
from defectflow.runtime.rules import Rules

IOUS = np.linspace(0.5, 0.95, 10)
HIT = 1
MISS = 0
IGNORED = -1


@dataclass(frozen=True)
class Matches:
    """The detections of one class in many images, highest score first."""

    image: NDArray[np.intp]
    score: NDArray[np.float32]
    result: NDArray[np.int8]
    """[n, len(IOUS)]: HIT, MISS, or IGNORED for a detection of a difficult or crowd box."""
    iou: NDArray[np.float64]
    """Of each hit at IoU 0.5."""
    truths: NDArray[np.int64]
    """How many boxes of the class count in each image."""

    def select(self, images: NDArray[np.intp]) -> Self:
        """Return the matches in these images, renumbered. An image may be asked for more than once."""
        order = np.argsort(images, kind="stable")
        times = np.bincount(images, minlength=len(self.truths))
        repeats = times[self.image]
        rows = np.repeat(np.arange(len(repeats)), repeats)
        nth = np.arange(len(rows)) - (repeats.cumsum() - repeats)[rows]
        renumbered = order[(times.cumsum() - times)[self.image[rows]] + nth]
        return type(self)(renumbered, self.score[rows], self.result[rows], self.iou[rows], self.truths[images])


def match(
    examples: Sequence[Example], detections: Sequence[Detections], rules: Rules | None = None
) -> dict[str, Matches]:
    """Match detections to labelled boxes. Returns them by name, for every class that is labelled or detected.

    A detection without a box is not false on an NG image that has no boxes, nor if `rules` excuse it.
    """
    results, ious = zip(*map(match_image, examples, detections), strict=True)
    for example, found, own in zip(examples, detections, results, strict=True):
        if example.tags:
            own[own == MISS] = IGNORED
        elif rules and rules.can_excuse:
            excuses = rules.measure(found.boxes, found.classes, (example.width, example.height), ranked=True).excuses
            own[(own == MISS) & (excuses != "")[:, None]] = IGNORED
    image = np.repeat(np.arange(len(examples)), [len(found) for found in detections])
    score = np.concatenate([d.scores for d in detections])
    name = np.concatenate([d.classes for d in detections])
    result = np.concatenate(results)
    iou = np.concatenate(ious)
    counted = [example.classes[~example.ignored] for example in examples]
    truth_image = np.repeat(np.arange(len(examples)), list(map(len, counted)))
    truth_name = np.concatenate(counted)

    matches = {}
    for label in np.union1d(np.unique(name), truth_name).tolist():
        rows = np.flatnonzero(name == label)
        rows = rows[np.argsort(-score[rows], kind="stable")]
        truths = np.bincount(truth_image[truth_name == label], minlength=len(examples))
        matches[label] = Matches(image[rows], score[rows], result[rows], iou[rows], truths)
    return matches


def overlaps(boxes: NDArray[np.float32], example: Example) -> NDArray[np.float64]:
    """Return the IoU [boxes, labelled]. With an ignored box, it is the share of the detection that lies inside."""
    a = boxes.astype(np.float64)[:, None]
    b = example.boxes.astype(np.float64)[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
    own, other = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return np.asarray(shared / np.where(example.ignored, own, own + other - shared).clip(min=1e-12))


def lies_on_a_label(box: NDArray[np.float32], example: Example) -> bool:
    """Tell whether a box would find one of the labelled boxes, whatever their classes."""
    return bool((overlaps(box[None], example) >= IOUS[0]).any())


def match_image(example: Example, found: Detections) -> tuple[NDArray[np.int8], NDArray[np.float64]]:
    """Give each detection in turn the free box that it overlaps most. Returns `Matches.result` and `Matches.iou`."""
    result = np.zeros((len(found), len(IOUS)), np.int8)
    best = np.zeros(len(found))
    if not len(example.boxes) or not len(found):
        return result, best
    iou = overlaps(found.boxes, example) * (found.classes[:, None] == example.classes)
    if example.ignored.any():
        result[iou[:, example.ignored].max(1)[:, None] >= IOUS] = IGNORED
        iou[:, example.ignored] = 0
    iou = iou[:, ::-1]  # of equal overlaps, COCO takes the last box
    free = np.ones((len(IOUS), iou.shape[1]), bool)
    for row in np.flatnonzero(iou.max(1) >= IOUS[0]):
        offers = free * iou[row]
        highest = offers.max(1)
        hit = highest >= IOUS
        free[hit, offers.argmax(1)[hit]] = False
        result[row, hit] = HIT
        best[row] = highest[0]
    return result, best
