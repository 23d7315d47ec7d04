"""Choosing the images that the frame check is fitted on, so that a rare product is among them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from defectflow.data.examples import Example
from defectflow.data.probe import probe_images

_SEARCHED = 300  # images, among which a product of 5% all but surely has several
_RARE = 0.015  # of those; fewer alike are strays, such as a dead camera's frames
_ENOUGH = 3  # images of each product
_MOST_ADDED = 9
_APART = 2  # times as far from the sample as from its own kind, for an image to be of another product
_SAME = 0.3  # the distance under which two images look the same
_BLOCKS = 4  # along each side of a thumbnail


def shuffled(examples: Sequence[Example]) -> list[Example]:
    """Order the different images by their digests, so that the first ones stay much the same as a dataset grows."""
    by_digest = {example.digest: example for example in examples}
    return [by_digest[digest] for digest in sorted(by_digest)]


def covering_sample(examples: Sequence[Example], count: int) -> list[Example]:
    """Return the first `count` examples, and a few more of each product that those hold too few of."""
    if len(examples) <= count:
        return list(examples)
    looks = _looks(examples[:_SEARCHED])
    distances = cdist(looks, looks)
    to_own_kind = np.sort(distances)[:, max(round(_RARE * len(looks)), _ENOUGH - 1)]
    chosen = list(range(count))
    for _ in range(_MOST_ADDED):
        to_sample = np.sort(distances[:, chosen])[:, _ENOUGH - 1]
        neglect = to_sample / (to_own_kind + _SAME)
        neglect[chosen] = 0
        if neglect.max() < _APART:
            break
        chosen.append(int(neglect.argmax()))
    return [examples[row] for row in chosen]


def _looks(examples: Sequence[Example]) -> NDArray[np.float64]:
    """Describe each image's size, colours, grain and layout, from what validation has cached of it."""
    probes, thumbnails = probe_images(examples[0].root, [example.file for example in examples])
    levels = thumbnails.astype(np.float32)
    colours = np.log1p(np.abs([np.frombuffer(probe.colours, np.float32) for probe in probes]))
    steps = [np.abs(np.diff(levels[:, ::step, ::step], axis=axis)).mean((1, 2)) for step in (1, 4) for axis in (1, 2)]
    blocks = levels.reshape(len(levels), _BLOCKS, -1, _BLOCKS, levels.shape[2] // _BLOCKS).mean((2, 4))
    aspects = (
        np.log1p([(probe.width, probe.height) for probe in probes]),
        colours,
        colours[:, :3] - colours[:, 1:2],
        np.log1p(steps).T,
        blocks.reshape(len(levels), -1) / 255,
    )
    return np.hstack([values / (np.sqrt(values.var(0).sum()) + 0.01) for values in aspects])
