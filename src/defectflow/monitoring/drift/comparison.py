"""Holding windows of a line against a baseline: how far each indicator has moved, and how far it may.

A change must be large and sure. It is large if it passes the indicator's least effect and a share of the spread
between parts. It is sure at five standard errors, in which frames that repeat each other count as one. So strict a
limit can be tested after every block for ever, and the number of checks does not matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from defectflow.monitoring.drift.baselines import Baseline, Predecessor
from defectflow.monitoring.drift.blocks import TINY, Table, Windows
from defectflow.monitoring.drift.indicators import INDICATORS, NAMES, OF_PICTURE, columns

_SURE = 5.0  # standard errors, for a change
_FAIRLY_SURE = 3.5  # for its end
_FEW = 10  # parts; a baseline that is worth so few doubles the first, as Student's distribution would
_ONE_LOT = 0.5  # standard deviations between parts, by which one lot may differ from the next
_ONE_MIX = 1.1  # by which a line may differ from the training set, whose mix of parts it seldom has
_ONE_DAY = 2.5  # the same, where the line varies far less than the training set, which may span many days
_STANDSTILL = 0.02  # of the baseline's variance; frames that differ less show one part, on any line
_CLEAR = 0.6  # of a large change, from where it explains others
_DOUBLED_UP_TO = 0.2  # a share must double or halve, or else move by this much
_FEW_REJECTS = 0.5  # a greater change in the share of NG is a result of the pictures' change, and not its cause
_BAND_AS_SHIFT = 3  # a band of a tenth of the frame is 0.25, and moves the layout by about 0.8
_LARGEST_SHIFT = 1.5
_LEAST_FALL = np.array([each.least_fall for each in INDICATORS.values()])
_LEAST_RISE = np.array([each.least_rise for each in INDICATORS.values()])
_FALL_LEEWAYS = np.array([each.leeway for each in INDICATORS.values()]).T
_RISE_LEEWAYS = np.array([each.rise_leeway or each.leeway for each in INDICATORS.values()]).T
_SHARES = columns("score", "ng", "error")
_LIGHT = columns("brightness", "highlights")
_SHARPNESS = columns("sharpness")
_LAYOUT = columns("outer", "inner")
_BANDS = columns("black", "blank")


class Comparison(NamedTuple):
    """How some windows differ from a baseline, as [windows, indicators]. What cannot be told is NaN."""

    offset: Table
    strength: Table
    """The change that nothing else explains, over its limit. From 1 it is drift."""
    unrest: Table
    """The most that this change may still be, over the least one that counts. Under 1 it is surely too small."""


def compare(windows: Windows, baseline: Baseline, training: Baseline | None, is_varied: bool) -> Comparison:
    """Compare each window with the baseline. Coming closer to the `training` pictures is no change.

    If the line `is_varied`, each of its frames has shown a new part. Frames that differ little are then parts of a
    product that varies little. On another line they are one part.
    """
    offset = baseline.offset(windows.mean)
    if training is not None and baseline is not training:
        further = np.abs(training.offset(windows.mean)) - np.abs(training.offset(baseline.low))
        offset[(further < 0) & OF_PICTURE] = 0

    scale = np.fmax(windows.variance, baseline.variance * (_STANDSTILL if is_varied else 1))
    variety = windows.variety(scale)
    own_error = np.sqrt(windows.variance / windows.own_worth())
    least = np.where(offset < 0, _LEAST_FALL, _LEAST_RISE)
    large, sure = _limits(windows, baseline, least, windows.worth(variety), own_error)
    large[:, _SHARES], sure[:, _SHARES] = _limits_of_shares(windows, baseline, least, variety, own_error)

    causes = _causes(np.where(np.abs(offset) > _CLEAR * large, offset, 0))
    unexplained = np.abs(offset) - np.where(offset < 0, causes @ _FALL_LEEWAYS, causes @ _RISE_LEEWAYS)
    if baseline is not training:
        unexplained[:, OF_PICTURE] -= _from_defects(offset, baseline, training)[..., OF_PICTURE]
    strength = unexplained / np.maximum(large, sure)
    return Comparison(offset, strength, (unexplained + _FAIRLY_SURE * own_error) / large)


def as_seen_then(
    comparison: Comparison, windows: Windows, length: int, predecessors: Sequence[Predecessor], is_varied: bool
) -> Comparison:
    """Keep a change in pictures that an earlier version judged only if they differ in that way from its training too.

    A line may be rebuilt on the day that its new model comes, and has then suited each of the two.
    """
    strength = comparison.strength.copy()
    for training, blocks in predecessors:
        rows = np.flatnonzero(
            np.convolve(blocks, np.ones(length + 1))[: len(blocks)]
        )  # one more block has both's parts
        then = compare(Windows(*(table[rows] for table in windows)), training, training, is_varied)
        is_shared = (then.strength >= 1) & (then.offset * comparison.offset[rows] > 0)
        strength[rows] *= is_shared | ~OF_PICTURE
    return comparison._replace(strength=strength)


def _limits(windows: Windows, baseline: Baseline, least: Table, worth: Table, own_error: Table) -> tuple[Table, Table]:
    """Return the changes from which the pictures' values are large, and those from which they are sure."""
    spreads = np.full(windows.mean.shape, _ONE_LOT)
    if baseline.blocks is None:
        spreads[:] = _ONE_MIX
        spreads[:, _LIGHT] = _ONE_LOT
        narrowness = 1 - 2 * np.sqrt(windows.local_variance / (baseline.variance + TINY))
        spreads = np.maximum(spreads, _ONE_DAY * narrowness)
    deviation = np.sqrt(baseline.variance)
    large = np.maximum(least, deviation * np.sqrt(spreads**2 + _SURE**2 / baseline.worth))
    error = np.sqrt(baseline.variance / baseline.worth + np.maximum(baseline.variance / worth, own_error**2))
    one_odd_part = baseline.reach / worth
    return large, _SURE * (1 + _FEW / baseline.worth) * error + one_odd_part + (spreads - _ONE_LOT) * deviation


def _limits_of_shares(
    windows: Windows, baseline: Baseline, least: Table, variety: Table, own_error: Table
) -> tuple[Table, Table]:
    """Return the same for the values from 0 to 1, whose spread a baseline without a single 1 would not show."""
    before = baseline.high[_SHARES]
    now = windows.mean[:, _SHARES]
    large = np.maximum(least[:, _SHARES], np.minimum(before, now).clip(max=_DOUBLED_UP_TO))
    worth = windows.worth(variety)
    is_unseen = np.isnan(windows.mean[:, NAMES.index("score")])  # a dead camera's frames are all alike, and all count
    worth[is_unseen] = windows.frames[is_unseen]
    between = (before + now) / 2
    variance = between * (1 - between) * (1 / worth[:, _SHARES] + 1 / baseline.worth[_SHARES])
    return large, _SURE * np.maximum(np.sqrt(variance), own_error[:, _SHARES])


def _from_defects(offset: Table, baseline: Baseline, training: Baseline | None) -> Table:
    """Return how far another share of defective parts may move the pictures' values."""
    if training is not None:
        return training.high - training.low
    more_rejects = np.abs(offset[:, columns("ng")])
    return np.where(more_rejects < _FEW_REJECTS, more_rejects, 0) * baseline.reach


def _causes(offset: Table) -> Table:
    """Return how much darker, brighter, more blurred and shifted each window is, in the order of `Leeway`."""
    light = offset[:, _LIGHT]
    blur = offset[:, _SHARPNESS].min(1).clip(max=0) ** 2 / 2  # only a strong blur reaches the coarse texture
    shift = np.maximum(np.abs(offset[:, _LAYOUT]).max(1), _BAND_AS_SHIFT * offset[:, _BANDS].max(1))
    return np.stack([-light.min(1), light.max(1), blur, shift.clip(max=_LARGEST_SHIFT)], axis=1).clip(min=0)
