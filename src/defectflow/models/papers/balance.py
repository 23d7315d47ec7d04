"""Weights under which every class counts the same, however few its boxes are."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example


def class_weights(examples: Sequence[Example]) -> dict[str, float]:
    """Return the weight of a box of each class, in the order of the classes' names. The mean over boxes is 1."""
    counts = Counter(name for example in examples for name in example.classes.tolist())
    return {name: counts.total() / (len(counts) * count) for name, count in sorted(counts.items())}


def box_weights(examples: Sequence[Example]) -> NDArray[np.float64]:
    """Return the weight of every box, in the examples' order."""
    weights = class_weights(examples)
    return np.array([weights[name] for example in examples for name in example.classes.tolist()])
