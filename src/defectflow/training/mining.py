"""Finding hard background: where the network raises false alarms in training images. Crops are aimed there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from defectflow.data.examples import Example
from defectflow.evaluation.matching import overlaps
from defectflow.runtime import Inspector
from defectflow.training.sampler import Boxes

_TRAINED_PER_SEARCHED = 3  # pixels, which keeps the search to about a tenth of the time
_MAX_CROP_SHARE = 0.5  # larger crops show the background anyway
_MIN_SCORE = 0.1
_MAX_IOU = 0.1
_MOST_IN_AN_IMAGE = 4


@dataclass(frozen=True)
class Miner:
    """A search for false alarms that takes the training images in turn, a few after each epoch."""

    examples: Sequence[Example]
    crops_per_epoch: int
    crop_share: float
    """The share of a whole image that one crop shows."""
    seed: int

    def false_alarms(self, inspector: Inspector, epoch: int) -> dict[int, Boxes]:
        """Find the false alarms in the images whose turn it is after `epoch`, by each image's index."""
        return {index: _false_alarms(inspector, self.examples[index]) for index in self._due(epoch)}

    def _due(self, epoch: int) -> list[int]:
        if self.crop_share >= _MAX_CROP_SHARE:
            return []
        each_epoch = self.crops_per_epoch * self.crop_share / _TRAINED_PER_SEARCHED
        order = np.random.default_rng(self.seed).permutation(len(self.examples))
        return [int(order[turn % len(order)]) for turn in range(int(epoch * each_epoch), int((epoch + 1) * each_epoch))]


def _false_alarms(inspector: Inspector, example: Example) -> Boxes:
    boxes = inspector.inspect(example.path, min_score=_MIN_SCORE).detections.boxes
    unlabelled = overlaps(boxes, example).max(1, initial=0) < _MAX_IOU
    alarms: Boxes = boxes[unlabelled][:_MOST_IN_AN_IMAGE].tolist()
    return alarms
