"""What a model makes of one unlabelled image, and so what its label could teach."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.data.handout.items import is_heat
from defectflow.data.splits.likeness import Thumbnail, digest_of, thumbnail
from defectflow.monitoring.selection.pool import Photo
from defectflow.runtime import Card, Detections, ImageError, Inspection, Inspector
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.images import read_image
from defectflow.runtime.measures import Survey

NEW = ""
"""The topic of images that are unlike the training images. No class has this name."""
_LOWEST_SCORE = 0.03
_BOXES = 3  # of one class, that count in an image
_GOOD_CLASS = 0.3  # of a defect's worth
_NEW = 0.5  # the worth of an image that is as unlike the training images as the frame check allows, or more
_NEW_FROM = 0.6  # of the way to that limit


class Lesson(NamedTuple):
    """One thing that an image's label could teach."""

    topic: str
    """A class, or `NEW`. Each further image on one topic teaches less."""
    worth: float
    """About 1 for a box that could as well be right as wrong."""
    reason: str


@dataclass(frozen=True)
class Assessment:
    """An image, and what a model made of it."""

    photo: Photo
    digest: str
    thumbnail: Thumbnail
    look: NDArray[np.float32] | None
    """Its light, texture and layout. None if the model refused to look at it."""
    found: Detections
    """The boxes that `predict` lists."""
    top_score: float
    lessons: list[Lesson]


def assess(inspector: Inspector, photo: Photo) -> Assessment | None:
    """Run a model on a photo. An image that is damaged, blank or mere noise has nothing to label, and gives None."""
    try:
        pixels = read_image(photo.path)
    except ImageError:
        return None
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        return None
    inspection = inspector.inspect(pixels, channels="rgb", min_score=_LOWEST_SCORE, for_record=True)
    surveyed = inspection.readings.survey
    small = thumbnail(pixels)
    if not small.any() or (surveyed and not inspection.frame):
        return None
    return Assessment(
        photo,
        digest_of(pixels),
        small,
        _look(surveyed) if surveyed else None,
        inspection.listed_by_default().detections,
        inspection.detections.top_defect(inspector.card.good_classes),
        [*_doubts(inspection.detections, inspector.card), *_novelties(inspection, inspector.card)],
    )


def _look(surveyed: Survey) -> NDArray[np.float32]:
    layout = surveyed.textures[:, :2].ravel()
    return np.concatenate([surveyed.textures.mean(0), layout, surveyed.grain, surveyed.colours], dtype=np.float32)


def _doubts(found: Detections, card: Card) -> list[Lesson]:
    """A lesson for each class that the model may be seeing."""
    scores = defaultdict(list)
    for name, score in zip(found.classes.tolist(), found.scores.tolist(), strict=True):
        scores[name].append(score)
    return [
        _anomaly(own[0], card.threshold_of(name)) if is_heat(name, card) else _doubt(name, own, card)
        for name, own in scores.items()
    ]


def _doubt(name: str, scores: list[float], card: Card) -> Lesson:
    """A box is the more doubtful, the nearer its score is to a half. Further boxes of its class add less."""
    doubts = sorted(((4 * score * (1 - score), score) for score in scores), reverse=True)[:_BOXES]
    worth = sum(doubt**2 / place for place, (doubt, _) in enumerate(doubts, 1))
    reason = f"Doubtful: {name} with a score of {doubts[0][1]:.2f}, and a threshold of {card.threshold_of(name):.2f}."
    return Lesson(name, worth * (_GOOD_CLASS if name in card.good_classes else 1), reason)


def _anomaly(score: float, threshold: float) -> Lesson:
    """A patch network knows no defect's class or outline, so even a sure alarm has them to teach."""
    kind = "New" if score >= threshold else "Doubtful"
    reason = f"{kind}: a spot unlike the good parts, with a score of {score:.2f} and a threshold of {threshold:.2f}."
    return Lesson(ANOMALY, min(score / max(threshold, _LOWEST_SCORE), 1) ** 8 * (1 + score) / 2, reason)


def _novelties(inspection: Inspection, card: Card) -> list[Lesson]:
    """A lesson if the frame check fails the image, or nearly does."""
    fault = inspection.signals.frame_fault if inspection.signals else inspection.error
    if fault:
        return [Lesson(NEW, _NEW, f"New: {fault}.")]
    novelty = inspection.readings.novelty
    if novelty is None or card.frame_check is None:
        return []
    nearness = novelty / max(card.frame_check["limits"]["features"][1], 0.1)
    worth = _NEW * min((nearness - _NEW_FROM) / (1 - _NEW_FROM), 1)
    return [Lesson(NEW, worth, "New: it is less like the training images than most.")] if worth > 0 else []
