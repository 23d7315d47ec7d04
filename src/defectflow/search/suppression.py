"""Tuning the settings that need no training, on the boxes that a network has already given."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from defectflow.config.space import Dimension, Range, Settings, Space, Subset
from defectflow.config.train import NMS_SETTINGS
from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.runtime import Card, Inspection, Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.detections import suppress
from defectflow.runtime.images import read_image
from defectflow.search.outcomes import TunedNms

_LEVELS = 5  # of a range


def tune(inspector: Inspector, examples: Sequence[Example], space: Space) -> TunedNms:
    """Find the NMS settings in `space` that give the highest mAP50. Of equals, the inspector's own stay."""
    stored = list(inspect_each(lambda example: inspector.candidates(read_image(example.path)), examples))

    def score(changes: Settings) -> float:
        card = replace(inspector.card, **changes)
        inspections = [Inspection("OK", suppress(candidates, card)) for candidates in stored]
        return Metrics(Evidence.gather(examples, card.good_classes, card, inspections)).map50 or 0

    tried = (TunedNms(changes, score(changes)) for changes in _grid(space, inspector.card))
    return max(tried, key=lambda tuned: tuned.map50)


def _grid(space: Space, card: Card) -> list[Settings]:
    """List the changes to `card` that are worth a try: none first, then every distinct combination."""
    axes = {key: _levels(values) for key, values in space.items() if key in NMS_SETTINGS}
    grid: list[Settings] = [{}]
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        unused = "nms_iou" if chosen.get("nms", card.nms) == "gaussian" else "nms_sigma"
        changes = {key: value for key, value in chosen.items() if key != unused and value != getattr(card, key)}
        if changes not in grid:
            grid.append(changes)
    return grid


def _levels(values: Dimension) -> Sequence[object]:
    if isinstance(values, Range):
        spaced = (np.geomspace if values.log else np.linspace)(values.low, values.high, _LEVELS)
        return list(spaced.round(3).tolist())
    assert not isinstance(values, Subset), "no NMS setting is a list"
    return values
