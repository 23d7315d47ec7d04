"""Fitting the clusters that the frame check measures a picture's distance from."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from defectflow.runtime.likeness import Description, Mixture
from defectflow.runtime.measures import Floats

_MOST_CLUSTERS = 64
_GROUPS_PER_CLUSTER = 4
_MOST_AXES = 48
_GROUPS_PER_AXIS = 3  # changed copies of one picture tell little that is new
_MOST_ROWS = 6000
_ROUNDS = 8  # of k-means
_RIDGE = 1e-3  # of the mean variance, added in every direction
_MIN_SPREAD = 0.01


def fit_mixture(descriptions: Sequence[Description], groups: int) -> Mixture:
    """Fit one description of some pictures, which show `groups` different parts."""
    values = np.stack([each.values for each in descriptions])
    counted = np.stack([each.counted for each in descriptions])
    mean = values.mean(0)
    rows = (values - mean)[counted if counted.sum() >= len(values) else np.ones_like(counted)]
    random = np.random.default_rng(0)
    rows = rows[random.permutation(len(rows))[:_MOST_ROWS]]
    clusters = min(max(groups // _GROUPS_PER_CLUSTER, 1), _MOST_CLUSTERS)
    axes = min(groups * len(mean) // _GROUPS_PER_AXIS, _MOST_AXES)
    labels = _cluster(_one_cluster(mean, rows, axes).whiten(rows), clusters)
    centres = np.stack([rows[labels == label].mean(0) for label in range(labels.max() + 1)])
    return replace(_one_cluster(mean, rows - centres[labels], axes), centres=centres)


def _one_cluster(mean: Floats, offsets: Floats, most_axes: int) -> Mixture:
    """Fit the covariance by probabilistic PCA (Tipping and Bishop, 1999)."""
    variances, axes = np.linalg.eigh((offsets.T @ offsets).astype(np.float64) / len(offsets))
    count = np.clip(most_axes, 1, len(variances) - 1)
    kept = np.append(variances[-count:], variances[:-count].mean())
    spreads = np.sqrt(kept + _RIDGE * variances.mean() + _MIN_SPREAD**2)
    return Mixture(mean, axes[:, -count:].astype(np.float32), spreads.astype(np.float32), np.zeros_like(offsets[:1]))


def _cluster(rows: Floats, clusters: int) -> NDArray[np.intp]:
    """Return each row's cluster, numbered without gaps. The first rows are the seeds."""
    with warnings.catch_warnings(action="ignore"):  # that a cluster is empty, where pictures are alike
        _, labels = kmeans2(rows, rows[:clusters], _ROUNDS, minit="matrix")
    return np.unique(labels, return_inverse=True)[1]
