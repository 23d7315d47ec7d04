"""Running the backbone over examples, once."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from defectflow.data.examples import Example
from defectflow.models.patch_network import PatchNetwork
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.heat import stretched
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.preprocess import resized
from defectflow.training.anomaly.plan import PatchPlan

_BATCH_PIXELS = 4 * 256**2


class View(NamedTuple):
    """An example, as it is or mirrored."""

    example: Example
    mirrored: tuple[int, ...] = ()
    """The image's axes that are reversed: 0 is down, and 1 across."""


def network_input(view: View, plan: PatchPlan) -> Pixels:
    """Return the picture that the network is given, made as the runtime makes it."""
    return np.flip(stretched(resized(read_image(view.example.path), plan.card), plan.shape), view.mirrored)


def features_of(network: PatchNetwork, plan: PatchPlan, views: Iterable[View]) -> Iterator[Tensor]:
    """Yield the backbone's features [1, C, h, w] for each view. A few images are read ahead."""
    images = inspect_each(lambda view: network_input(view, plan), views)
    count = max(_BATCH_PIXELS // (plan.shape[0] * plan.shape[1]), 1)
    while batch := list(itertools.islice(images, count)):
        yield from network.features(torch.from_numpy(np.stack(batch)).to(network.mean.device)).split(1)


def by_turns(examples: Sequence[Example]) -> list[Example]:
    """Order examples so that every group has its turn before any has a second. A fit that stops early has seen most."""
    groups = defaultdict(list)
    for example in sorted(examples, key=lambda example: example.digest):
        groups[example.group].append(example)
    return [example for turn in itertools.zip_longest(*groups.values()) for example in turn if example]
