"""Teaching the head which patches make a part NG, from verdicts on whole images."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional

from defectflow.models.patch_network import CHANNELS, WORST_PATCHES, Head, blended
from defectflow.training.anomaly.features import View

BATCH = 32
"""Images in a step, half of them NG."""
_RATE = 3e-3
_DECAY = 0.1
_DROPOUT = 0.1
_WARM_UP = 0.2  # of training, over which the rate rises, and an image is judged by ever fewer of its patches
_SHARES = (0.5, 0.75, 0.25, 1.0, 0.1, 0.0)
_CLEAR_GAIN = 0.02  # in AUROC, for a later share to be taken. Less is one odd validation image


@dataclass(frozen=True)
class Bags:
    """Images as bags of patches, of which one or more make an image NG (multiple-instance learning)."""

    patches: Tensor
    """[images, N, CHANNELS], in half precision."""
    suspect: Tensor
    """[images, N]: where the defect may be. In a good image, and in an NG one without boxes, that is everywhere."""
    defective: Tensor


def suspect_patches(view: View, good_classes: Collection[str], grid: tuple[int, int]) -> Tensor:
    """Mark the patches [N] of a grid of this width and height that a view's defect boxes touch, or all of them."""
    example = view.example
    boxes = example.boxes[~np.isin(example.classes, list(good_classes))]
    touched = np.full(grid[::-1], not len(boxes))
    for x0, y0, x1, y1 in (boxes * (*grid, *grid) / ((example.width, example.height) * 2)).tolist():
        touched[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)] = True
    return torch.from_numpy(np.flip(touched, view.mirrored).flatten())


@contextmanager
def learning(head: Head, sample: Tensor) -> Iterator[Callable[[Tensor, Tensor, float], None]]:
    """Scale a head's input for patches like `sample` [n, CHANNELS], and yield a function that takes one step.

    That is given the head's logits, their targets, and the share of training that is done.
    """
    deviations = sample.std(0)
    head.gain.copy_(1 / (deviations + 0.1 * deviations.mean() + 1e-6))
    optimiser = torch.optim.AdamW(head.requires_grad_().parameters(), _RATE, weight_decay=_DECAY)

    def step(logits: Tensor, targets: Tensor, done: float) -> None:
        optimiser.param_groups[0]["lr"] = _RATE * min(0.1 + done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, targets).backward()  # type: ignore[no-untyped-call]
        optimiser.step()

    yield step
    head.requires_grad_(False)


def train_head(head: Head, bags: Bags, progress: Callable[[int], float]) -> None:
    """Train until `progress`, which is given the number of steps so far, reaches 1."""
    device = head.gain.device
    sample = bags.patches[torch.randperm(len(bags.patches))[: 2 * BATCH]].float().flatten(0, 1)
    sides = [(bags.defective == verdict).nonzero()[:, 0] for verdict in (False, True)]
    steps = 0
    done = 0.0
    with learning(head, sample) as step:
        while done < 1:
            rows = torch.cat([side[torch.randint(len(side), (BATCH // 2,))] for side in sides])
            count = WORST_PATCHES * (1 + round(3 * max(1 - done / _WARM_UP, 0)))
            logits = _image_logits(head, bags.patches[rows].to(device).float(), bags.suspect[rows].to(device), count)
            step(logits, bags.defective[rows].to(logits), done)
            steps += 1
            done = progress(steps)


def _image_logits(head: Head, patches: Tensor, suspect: Tensor, count: int) -> Tensor:
    """The mean logit of each image's worst suspect patches. Only those are run again for the gradient."""
    with torch.no_grad():
        logits = head(patches).masked_fill(~suspect, -torch.inf)
        worst = logits.topk(min(count, patches.shape[1]), 1).indices
    chosen = patches.gather(1, worst[..., None].expand(-1, -1, CHANNELS))
    kept = functional.dropout(torch.ones_like(chosen[:, :1]), _DROPOUT)
    weights = suspect.gather(1, worst).float()
    again: Tensor = head(chosen * kept)
    return (again * weights).sum(1) / weights.sum(1).clamp(min=1)


def best_share(bank: Tensor, head: Tensor, defective: Tensor) -> float:
    """Return the first share that ranks held-out NG images about as high as any, from both logits [images, N]."""
    ranks = [rankdata(blended(bank, head, share).amax(1))[defective.numpy()].mean() for share in _SHARES]
    enough = max(ranks) - _CLEAR_GAIN * int((~defective).sum())
    return next(share for share, rank in zip(_SHARES, ranks, strict=True) if rank >= enough)
