"""Pairs of made-up models whose true figures are known, and tests drawn for them.

A defective image has one of five classes, and one to three boxes. Whether a model gets something wrong depends on
how hard the image is, which both models share, and on its own luck. A box that it gets wrong is found beside its
place, with a high score, so it counts as a miss and as a false detection.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtr

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import HIT, MISS, Matches
from defectflow.evaluation.metrics import Metrics
from defectflow.runtime import Card

CARD = Card(("a", "b", "c", "d", "e"), input_size=640, threshold=0.5)
GOOD_SHARE = 0.4
_SHARED = 0.7  # the correlation between how hard two models find one box or image
_MOST_WRONG_VERDICTS = 0.04
_POPULATION = 200_000


@dataclass(frozen=True)
class SimulatedModel:
    misplaced: float
    """The share of boxes."""
    escapes: float
    overkill: float
    blind: bool = False
    """To the first class."""

    @classmethod
    def at(cls, map50: float) -> "SimulatedModel":
        """Make a model whose escape and overkill rates are half of what its mAP50 lacks, up to 4%."""
        wrong = min((1 - map50) / 2, _MOST_WRONG_VERDICTS)
        return cls(0, wrong, wrong).scoring(map50)

    def scoring(self, map50: float) -> "SimulatedModel":
        """Return the model with as many misplaced boxes as give it this true mAP50, and the same verdicts."""
        if true_map50(replace(self, misplaced=0)) <= map50:
            return replace(self, misplaced=0)
        # COCO's AP moves in steps, so the search aims a little high to end at the near edge of one.
        share = brentq(lambda share: true_map50(replace(self, misplaced=share)) - map50 - 3e-4, 0, 0.9, xtol=1e-4)
        return replace(self, misplaced=share)


class SimulatedTest:
    """A test split, drawn at random."""

    def __init__(self, images: int, random: np.random.Generator) -> None:
        self._random = random
        self._defective = random.random(images) >= GOOD_SHARE
        self._label = random.integers(len(CARD.classes), size=images)
        self._boxes = random.integers(1, 4, images) * self._defective
        self._image_of_box = np.repeat(np.arange(images), self._boxes)
        self._image_hardness = random.standard_normal(images)
        own = random.standard_normal(len(self._image_of_box))
        self._box_hardness = (self._image_hardness[self._image_of_box] + own) / np.sqrt(2)

    def evidence(self, model: SimulatedModel) -> Evidence:
        """Return what a model does on it. Each call is another training of that model."""
        images = len(self._defective)
        image = self._image_of_box
        box_luck = self._luck(self._box_hardness)
        image_luck = self._luck(self._image_hardness)
        hit = box_luck >= model.misplaced
        score = np.where(hit, 0.6, 0.5) + 0.4 * self._random.random(len(image))
        score[(image_luck < model.escapes)[image]] -= 0.5
        score[(self._label == 0)[image] & model.blind] = 0
        alarms = np.flatnonzero(~self._defective & (image_luck < model.overkill))
        image = np.concatenate([image, alarms])
        hit = np.concatenate([hit, np.zeros(len(alarms), bool)])
        score = np.concatenate([score, self._random.uniform(0.5, 0.7, len(alarms))])

        top_score = np.zeros(images)
        np.maximum.at(top_score, image, score)
        names = np.array(CARD.classes)[self._label]
        matches = {}
        for name in CARD.classes:
            rows = np.flatnonzero((names[image] == name) & (score > 0))
            rows = rows[np.argsort(-score[rows])]
            result = np.where(hit[rows], HIT, MISS).astype(np.int8)[:, None]
            truths = self._boxes * (names == name)
            matches[name] = Matches(image[rows], score[rows].astype(np.float32), result, np.ones(len(rows)), truths)
        defects = [{name} if bad else set() for name, bad in zip(names.tolist(), self._defective, strict=True)]
        return Evidence(
            CARD,
            matches,
            group=np.arange(images),
            defects=np.array(defects, object),
            verdict=np.where(top_score >= CARD.threshold, "NG", "OK"),
            top_score=top_score,
            top_ratio=np.zeros(images),
            raw_score=top_score,
            top_class=names,
            named=np.ones(images, bool),
            touch_score={name: np.where(self._defective & (names == name), top_score, np.nan) for name in CARD.classes},
            failed=np.zeros(images, bool),
        )

    def _luck(self, hardness: NDArray[np.float64]) -> NDArray[np.float64]:
        """Even between 0 and 1, and low where it is hard."""
        own = self._random.standard_normal(len(hardness))
        return np.asarray(ndtr(np.sqrt(1 - _SHARED) * own - np.sqrt(_SHARED) * hardness))


@cache
def true_map50(model: SimulatedModel) -> float:
    return Metrics(SimulatedTest(_POPULATION, np.random.default_rng(0)).evidence(model)).map50 or 0
