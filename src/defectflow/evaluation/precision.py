"""COCO's average precision, for the images as they are or for many resamples of them at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from defectflow.evaluation.matching import HIT, IGNORED, Matches

_RECALLS = np.linspace(0, 1, 101)


def curve(
    matches: Matches, level: int = 0, weights: NDArray[np.float32] | None = None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the number of hits so far and the precision, both [hits, R], at each hit at the IoU `IOUS[level]`.

    `weights` [images, R] is each image's weight, a whole number, in each of R resamples.
    """
    counts = np.ones((len(matches.truths), 1)) if weights is None else weights
    result = matches.result[:, level]
    hits = np.flatnonzero(result == HIT)
    # Precision matters only at hits, so the detections up to each hit are summed by one sparse product.
    ends = np.concatenate([[0], hits + 1])
    counted = (result[: ends[-1]] != IGNORED).astype(counts.dtype)
    stretches = sparse.csr_array((counted, matches.image[: ends[-1]], ends), (len(hits), len(counts)))
    found = counts[matches.image[hits]].cumsum(0)
    return found, found / np.maximum((stretches @ counts).cumsum(0), 1)


def average_precision(matches: Matches, level: int = 0, weights: NDArray[np.float32] | None = None) -> NDArray[Any]:
    """Return the AP of each resample: NaN where it holds no box of the class."""
    found, precision = curve(matches, level, weights)
    truths = matches.truths.sum(keepdims=True) if weights is None else matches.truths.astype(np.float32) @ weights
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    recall = found / np.maximum(truths, 1)
    if weights is None:  # COCO's recall points, rounding and all
        reached = np.searchsorted(_RECALLS, recall, "right")
    else:  # ten times as fast, and the same but for that rounding
        reached = np.floor(recall * np.float32(100) + np.float32(1.0001))
    area = np.einsum("hr,hr->r", envelope[1:], np.diff(reached, axis=0)) + (envelope[:1] * reached[:1]).sum(0)
    return np.where(truths > 0, area / len(_RECALLS), np.nan)
