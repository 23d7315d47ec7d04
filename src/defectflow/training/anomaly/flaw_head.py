"""Teaching a head to tell made-up defects from the marks that good parts have."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from defectflow.data.examples import Example
from defectflow.models.patch_network import CHANNELS, Head, PatchNetwork
from defectflow.training.anomaly.features import View, network_input
from defectflow.training.anomaly.flaws import flawed
from defectflow.training.anomaly.head import learning
from defectflow.training.anomaly.plan import PatchPlan

_PATCHES = 200 * 256  # of all the images that are painted on
_IMAGES = (12, 200)  # the fewest, however short the time is, and the most
_REPEATS = 4  # of one good image
_STEPS = 150  # more fit the made-up defects better, and real ones worse
_TRIED = 1024  # good patches in a step
_HARDEST = 96  # of those, which it learns from
_FLAWS = 64  # patches in a step
_DROPOUT = 0.2


@dataclass(frozen=True)
class Lessons:
    """The patches of good images, and those of the flaws that were painted on them."""

    examples: Sequence[Example]
    patches: Tensor
    """[images, N, CHANNELS], in half precision. Only `rows` are those of `examples`."""
    rows: Sequence[int]
    flaws: list[tuple[str, Tensor]]
    """For each painted image, its group and its marked patches [n, CHANNELS]."""

    def head(self, without: Collection[str] = ()) -> Head:
        """Train a head that has seen none of the groups `without`."""
        rows = torch.tensor(
            [row for row, each in zip(self.rows, self.examples, strict=True) if each.group not in without]
        )
        flaws = torch.cat([patches for group, patches in self.flaws if group not in without])

        def good(count: int) -> Tensor:
            images = rows[torch.randint(len(rows), (count,))]
            return self.patches[images, torch.randint(self.patches.shape[1], (count,))].to(flaws)

        head = Head().to(flaws.device)
        targets = (torch.arange(_HARDEST + _FLAWS) >= _HARDEST).to(flaws)
        with learning(head, good(4 * _TRIED)) as step:
            for number in range(_STEPS if len(flaws) else 0):
                tried = good(_TRIED)
                with torch.no_grad():
                    hardest = tried[head(tried).topk(_HARDEST).indices]
                batch = torch.cat([hardest, flaws[torch.randint(len(flaws), (_FLAWS,))]])
                step(head(functional.dropout(batch, _DROPOUT)), targets, number / _STEPS)
        return head


def painted_patches(
    network: PatchNetwork, plan: PatchPlan, examples: Sequence[Example], seed: int, deadline: float
) -> list[tuple[str, Tensor]]:
    """Paint flaws on good examples in turn, and return each one's group and marked patches [n, CHANNELS]."""
    random = np.random.default_rng(seed)
    count = min(math.ceil(_PATCHES / math.prod(plan.grid)), _REPEATS * len(examples))
    found = []
    for number in range(int(np.clip(count, *_IMAGES))):
        example = examples[number % len(examples)]
        image, marked = flawed(network_input(View(example), plan), random)
        features = network.features(torch.from_numpy(image[None]).to(network.mean.device))
        patches = network.patches(features).reshape(-1, CHANNELS)
        found.append((example.group, patches[torch.from_numpy(marked.ravel())]))
        if len(found) >= _IMAGES[0] and time.monotonic() > deadline:
            break
    return found
