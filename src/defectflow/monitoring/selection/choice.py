"""Choosing among assessed images: a random share first, then one by one the image that adds most."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.data.origin import Role
from defectflow.monitoring.selection.assessment import NEW, Assessment
from defectflow.monitoring.selection.distinct import DistinctImages

RANDOM_SHARE = 0.2
_ANY_IMAGE = 0.02  # the worth of an image that the model is sure of
_WORTH_TELLING = 0.25  # of an image's best lesson
_CLOSE_PAIRS = 0.05  # the share of pairs of images whose looks count as close
_MEASURED = 200  # images, among which that distance is found
_FARTHEST = 4.0  # spreads, by which one value of a look counts
_AT_RANDOM = "Random: drawn by lot, so that the test stays like the line."
_VARIED = "Varied: it looks unlike the images that were picked before it."


class Pick(NamedTuple):
    """An image that was chosen, and why."""

    image: Assessment
    role: Role
    reasons: list[str]


def choose(pool: Sequence[Assessment], count: int, seed: str) -> list[Pick]:
    """Pick `count` images, or as many as are no copies of each other. The hard ones come first, the best at the top.

    The random share is drawn before the model has a say, or it would lack just the images that are hard.
    """
    by_digest = {image.digest: image for image in sorted(pool, key=lambda image: image.photo.is_typical)}
    shuffled = sorted(by_digest.values(), key=lambda image: hashlib.sha256((seed + image.digest).encode()).digest())
    distinct = DistinctImages(shuffled)
    wanted = round(RANDOM_SHARE * min(count, len(shuffled)))
    drawn: list[int] = []
    for row, image in enumerate(shuffled):
        if len(drawn) < wanted and image.photo.is_typical and distinct.admit(image):
            drawn.append(row)
    hard = [pick for _, pick in zip(range(count - len(drawn)), _hardest(shuffled, drawn, distinct), strict=False)]
    return [*hard, *(Pick(shuffled[row], "random", [_AT_RANDOM]) for row in drawn)]


def _hardest(pool: list[Assessment], taken: list[int], distinct: DistinctImages) -> Iterator[Pick]:
    """Yield the image with the most to teach, given those before it, until none is left."""
    topics = sorted({lesson.topic for image in pool for lesson in image.lessons})
    columns = {topic: column for column, topic in enumerate(topics)}
    worths = np.zeros((len(pool), len(topics)))
    for row, image in enumerate(pool):
        for lesson in image.lessons:
            worths[row, columns[lesson.topic]] = lesson.worth
    looks = _scaled_looks(pool)
    # Most odd frames show good parts, so a few of them teach as much as many.
    fading = np.array([2.0 if topic == NEW else 0.5 for topic in topics])
    taught = np.zeros(len(topics))
    nearest = np.full(len(pool), 1e6)
    is_open = np.ones(len(pool), bool)
    is_open[taken] = False
    while is_open.any():
        variety = 1 - np.exp(-2 * nearest)
        gains = (worths @ (1 + taught) ** -fading + _ANY_IMAGE * nearest / (1 + nearest)) * variety
        for row in np.flatnonzero(is_open)[np.argsort(-gains[is_open], kind="stable")].tolist():
            is_open[row] = False
            if distinct.admit(pool[row]):
                yield Pick(pool[row], "hard", _reasons(pool[row]))
                taught += worths[row]
                nearest = np.minimum(nearest, np.square(looks - looks[row]).sum(1))
                break


def _scaled_looks(pool: list[Assessment]) -> NDArray[np.float32]:
    """The images' looks, scaled so that close ones are within a distance of 1."""
    known = np.array([image.look for image in pool if image.look is not None])
    if len(known) < 2:
        return np.zeros((len(pool), 1), np.float32)
    usual = np.median(known, 0)
    looks = np.array([usual if image.look is None else image.look for image in pool]) - usual
    looks = np.clip(looks / (np.abs(looks).mean(0) + 1e-6), -_FARTHEST, _FARTHEST)
    sample = looks[:_MEASURED]
    apart = np.concatenate([np.linalg.norm(sample[:row] - look, axis=1) for row, look in enumerate(sample)])
    return np.asarray(looks / (np.quantile(apart, _CLOSE_PAIRS) + 1e-3), np.float32)


def _reasons(image: Assessment) -> list[str]:
    lessons = sorted(image.lessons, key=lambda lesson: -lesson.worth)
    least = max(_ANY_IMAGE, _WORTH_TELLING * lessons[0].worth if lessons else 0)
    return [lesson.reason for lesson in lessons if lesson.worth >= least] or [_VARIED]
