"""The plan of a patch network: its kind, and the sizes that were chosen for the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from defectflow.data.examples import Example
from defectflow.models.patch_network import BACKBONE, STRIDE, PatchNetwork
from defectflow.models.pretrained import StartingWeights, load_weights, timm_classifier
from defectflow.runtime import Card
from defectflow.runtime.card import ANOMALY
from defectflow.training import choices
from defectflow.training.anomaly.kinds import PatchKind

MOST_SHRUNK = 4
"""The factor by which a frame's sides are reduced at most, unless that needs more than the largest input."""
_SIDES = (256, 768)  # of a square with the network's area: the least and the most
_WINDOW_ROOM = 0.25  # of the good parts' range of deep values, on each side, for defects that lie beyond it
_MIN_PATCHES = 3  # along each side
_SQUARE_ENOUGH = 1.5  # a longer side over a shorter one, if the images differ in shape


@dataclass(frozen=True)
class PatchPlan:
    """All that is needed to build a patch network and to feed it."""

    card: Card
    """Its kind is "good-parts" or "ok-ng"."""
    shape: tuple[int, int]
    """The width and height to which every image is stretched."""

    @property
    def grid(self) -> tuple[int, int]:
        """How many patches an image has across and down."""
        return self.shape[0] // STRIDE, self.shape[1] // STRIDE

    def network(self, weights: str) -> PatchNetwork:
        """Make the planned network, with its backbone started from `weights`: "pretrained", "random" or a file."""
        classifier = timm_classifier(BACKBONE, None)
        load_weights(classifier, BACKBONE, StartingWeights(weights))
        return PatchNetwork(classifier, with_ng_head=self.card.kind == "ok-ng").eval().requires_grad_(False)


def make_plan(kind: PatchKind, examples: Sequence[Example], input_size: int | None) -> PatchPlan:
    """Plan from the training examples. `input_size` is the network's longer side, if the user has set it."""
    sizes = np.array([(example.width, example.height) for example in examples])
    aspects = sizes[:, 0] / sizes[:, 1]
    aspect = float(np.median(aspects))
    low, high = np.percentile(aspects, [25, 75])
    if low < 1 < high and max(aspect, 1 / aspect) < _SQUARE_ENOUGH:
        aspect = 1
    sides = np.clip(np.sqrt(np.median(sizes.prod(1))) / MOST_SHRUNK, *_SIDES) * np.sqrt([aspect, 1 / aspect])
    if input_size:
        sides *= input_size / sides.max()
    width, height = (STRIDE * max(round(side / STRIDE), _MIN_PATCHES) for side in sides.tolist())
    # An image of another shape is first reduced only so far that stretching need not enlarge it again.
    needed = np.percentile(sizes.max(1) * ((width, height) / sizes).max(1), 90)
    card = Card(
        classes=(ANOMALY,),
        input_size=min(math.ceil(round(needed, 3)), 2 * max(width, height)),
        kind=kind,
        bits=tuple(sorted({example.bits for example in examples})),
        window=_window(examples),
    )
    return PatchPlan(card, (width, height))


def _window(examples: Sequence[Example]) -> tuple[float, float] | None:
    window = choices.window([example for example in examples if example.bits > 8])
    if window is None:
        return None
    low, high = window
    return low - _WINDOW_ROOM * (high - low), high + _WINDOW_ROOM * (high - low)
