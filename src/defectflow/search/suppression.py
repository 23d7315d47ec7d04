"""Tuning the settings that need no training, on the boxes that a network has already given."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from defectflow.config.space import Range, Space
from defectflow.config.train import NMS_SETTINGS
from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.runtime import Card, Inspection, Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.detections import suppress
from defectflow.runtime.images import read_image

UNTRAINED = NMS_SETTINGS
_LEVELS = 5  # of a range


def tune(inspector: Inspector, examples: Sequence[Example], space: Space) -> tuple[dict[str, Any], float]:
    """The changes to the inspector's card that give the highest mAP50, and that mAP50. Ties change nothing."""
    stored = list(inspect_each(lambda example: inspector.candidates(read_image(example.path)), examples))

    def score(changes: dict[str, Any]) -> float:
        card = replace(inspector.card, **changes)
        inspections = [Inspection("OK", suppress(candidates, card)) for candidates in stored]
        return Metrics(Evidence.gather(examples, card.good_classes, card, inspections)).map50 or 0

    return max(((changes, score(changes)) for changes in _grid(space, inspector.card)), key=lambda pair: pair[1])


def _grid(space: Space, card: Card) -> Iterator[dict[str, Any]]:
    """No change first, then every distinct combination."""
    axes: dict[str, Any] = {key: values for key, values in space.items() if key in NMS_SETTINGS}
    for key, values in axes.items():
        if isinstance(values, Range):
            spaced = (np.geomspace if values.log else np.linspace)(values.low, values.high, _LEVELS)
            axes[key] = spaced.round(3).tolist()
    seen: list[dict[str, Any]] = []
    for values in [(), *itertools.product(*axes.values())]:
        chosen = dict(zip(axes, values, strict=False))
        unused = "nms_iou" if chosen.get("nms", card.nms) == "gaussian" else "nms_sigma"
        if (changes := {k: v for k, v in chosen.items() if k != unused and v != getattr(card, k)}) not in seen:
            seen.append(changes)
            yield changes
