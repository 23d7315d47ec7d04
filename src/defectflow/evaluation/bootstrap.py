"""Bounds of AP and mAP, from a Bayesian bootstrap of the test's groups that also allows for one part more.

Resamples show only the mistakes that a test happens to hold. Where a model makes none, or two models make the same
ones, they have no spread at all. So each bound also counts one unseen part that goes as badly as it can, in the class
where that weighs most. For a plain rate, this is what turns the bootstrap into Clopper and Pearson's exact bound.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.precision import average_precision

RESAMPLES = 1000
_BLOCKS = 5  # of resamples, one at a time, which keeps the arrays in the CPU's cache
_MEAN_WEIGHT = 32  # weights are whole numbers, so that their sums are exact in float32
_LEAST_SKEW = 0.01
_PART_OF_A_STEP = 0.6 / 101  # COCO's AP moves in steps of 1 / 101, so even a large test can be this far off
_CAUTION = 1.06  # on the spread, which leaves some of the gate's risk for its other grounds of promotion


@dataclass(frozen=True)
class Estimate:
    """The mean AP of some classes, with its resamples. Subtracting two keeps the pairing."""

    classes: tuple[str, ...]
    values: NDArray[np.float64]
    """[classes]"""
    resampled: NDArray[Any]
    """[classes, RESAMPLES]"""
    groups: NDArray[np.intp]
    """[classes]: how many groups hold each."""
    extremes: tuple[float, float] = (0, 1)
    """The lowest and the highest value that there can be."""

    @property
    def value(self) -> float:
        return float(self.values.mean())

    def of(self, name: str) -> Self:
        """Return the estimate of one class alone."""
        row = [self.classes.index(name)]
        return replace(
            self, classes=(name,), values=self.values[row], resampled=self.resampled[row], groups=self.groups[row]
        )

    def __sub__(self, other: Self) -> Self:
        return replace(
            self, values=self.values - other.values, resampled=self.resampled - other.resampled, extremes=(-1, 1)
        )

    def upper(self, confidence: float, growth: float = 1) -> float:
        low, high = self.extremes
        mirrored = replace(self, values=-self.values, resampled=-self.resampled, extremes=(-high, -low))
        return -mirrored.lower(confidence, growth)

    def lower(self, confidence: float, growth: float = 1) -> float:
        """Return the one-sided bound, or what it would be on a test `growth` times as large.

        The possible fall is given a gamma distribution with its first three moments, since strict confidences lie
        further out than the resamples reach.
        """
        # The bootstrap understates the spread of a class with few groups by this factor.
        correction = _CAUTION * np.sqrt((self.groups + 1) / np.maximum(self.groups - 1, 1))[:, None]
        falls = ((self.resampled.mean(1, keepdims=True) - self.resampled) * correction).mean(0)
        mean, variance, third = _unseen_part(self.groups * growth)
        reach = (self.values - self.extremes[0]) / len(self.classes)
        variance = np.maximum(np.mean(falls**2) / growth + variance * reach**2, 1e-18)
        third = np.mean(falls**3) / growth**2 + third * reach**3
        shape = 4 / np.maximum(third / variance**1.5, _LEAST_SKEW) ** 2
        steps = _PART_OF_A_STEP * np.mean(np.ptp(self.resampled, axis=1) > 0)
        fall = np.maximum(mean * reach, steps) + np.sqrt(variance / shape) * (gammaincinv(shape, confidence) - shape)
        return max(self.value - float(fall.max()), self.extremes[0])


def resample(group: NDArray[np.intp]) -> list[NDArray[np.float32]]:
    """Return each image's weight, in blocks of [images, resamples]. Two models on one test get the same."""
    groups, index = np.unique(group, return_inverse=True)
    return [block[index] for block in _group_weights(len(groups))]


@lru_cache(maxsize=4)  # several of the gate's rules ask for the same
def estimate_map(evidence: Evidence, level: int = 0) -> Estimate | None:
    """Estimate mAP at the IoU `IOUS[level]`. None if the images hold no box that counts."""
    labelled = {name: matches for name, matches in evidence.matches.items() if matches.truths.any()}
    if not labelled:
        return None
    blocks = resample(evidence.group)
    return Estimate(
        tuple(labelled),
        np.array([average_precision(matches, level)[0] for matches in labelled.values()]),
        np.array([np.concatenate([average_precision(m, level, block) for block in blocks]) for m in labelled.values()]),
        np.array([evidence.groups(matches.truths > 0) for matches in labelled.values()]),
    )


@lru_cache(maxsize=1)
def _group_weights(groups: int) -> NDArray[np.float32]:
    """The seed is fixed, so a decision can be repeated."""
    draws = np.random.default_rng(0).standard_exponential((_BLOCKS, groups, RESAMPLES // _BLOCKS), np.float32)
    return np.ceil(_MEAN_WEIGHT * draws)


def _unseen_part(groups: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The mean, variance and third central moment of one more part's share of the weight, which is Beta(1, groups)."""
    variance = groups / ((groups + 1) ** 2 * (groups + 2))
    return 1 / (groups + 1), variance, variance * 2 * (groups - 1) / ((groups + 1) * (groups + 3))
