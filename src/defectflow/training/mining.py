"""Finding hard background: where the network raises false alarms in training images. Crops are aimed there."""

import math
from collections.abc import Sequence

import numpy as np

from defectflow.data.examples import Example
from defectflow.evaluation.matching import overlaps
from defectflow.runtime import Inspector
from defectflow.training.batches import Boxes
from defectflow.training.plan import Plan

_TRAINED_PER_SEARCHED = 3  # pixels, which keeps the search to about a tenth of the time
_MIN_SCORE = 0.1
_MAX_IOU = 0.1
_MOST_IN_AN_IMAGE = 4


def false_alarms(inspector: Inspector, examples: Sequence[Example], plan: Plan, epoch: int) -> dict[int, Boxes]:
    """For the images whose turn it is after `epoch`, by index. None is searched if crops show most of an image."""
    share = math.prod(plan.crop) / math.prod(plan.frame)
    each_epoch = len(examples) * plan.crops_per_image * share / _TRAINED_PER_SEARCHED if share < 0.5 else 0
    order, alarms = np.random.default_rng(plan.recipe.seed).permutation(len(examples)), {}
    for index in order.take(range(int(epoch * each_epoch), int((epoch + 1) * each_epoch)), mode="wrap").tolist():
        boxes = inspector.inspect(examples[index].path, min_score=_MIN_SCORE).detections.boxes
        alarms[index] = boxes[overlaps(boxes, examples[index]).max(1, initial=0) < _MAX_IOU][
            :_MOST_IN_AN_IMAGE
        ].tolist()
    return alarms
