"""Timing a model on a sample of images."""

import time
from collections.abc import Sequence

import numpy as np

from defectflow.data.examples import Example
from defectflow.runtime import Inspector

_SAMPLE_PIXELS = 50_000_000
_SAMPLE_IMAGES = (10, 200)


def sample_rows(examples: Sequence[Example]) -> list[int]:
    """Return the rows of a fixed sample, which is smaller the larger the images are."""
    pixels = np.mean([example.width * example.height for example in examples])
    count = int(np.clip(_SAMPLE_PIXELS // pixels, *_SAMPLE_IMAGES))
    return list(np.argsort([example.digest for example in examples])[:count].tolist())


def latency(inspector: Inspector, examples: Sequence[Example]) -> tuple[float, float]:
    """Return the median and the 95th percentile in ms, from file to verdict, on a sample of the images."""
    sample = [examples[row] for row in sample_rows(examples)]
    seconds = []
    for example in [sample[0], *sample]:  # the first call warms the session up
        start = time.perf_counter()
        inspector.inspect(example.path)
        seconds.append(time.perf_counter() - start)
    median, slow = np.percentile(seconds[1:], [50, 95]) * 1000
    return float(median), float(slow)
