"""Scoring a network on the validation split while it trains, and how often that is done."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import torch
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.runtime import Inspector
from defectflow.runtime.detections import MIN_SCORE
from defectflow.runtime.inspector import Network
from defectflow.training.budget import GROWTH
from defectflow.training.epochs import ValidationScores

_TRAINED_PER_VALIDATED = 2  # pixels, at least, between two looks
_PIXELS_PER_IMAGE = 50_000  # that would take as long as what any image costs, however small
_LONGEST_WAIT = 1500  # steps for that, or large images would hide that training has levelled off
_MOST_PIXELS = 2.5e8  # in a look
_IMAGES = (45, 600)  # the fewest and the most, of which two thirds have boxes


class Validator:
    """The validation split, or a sample of a large one, and the steps that pass between two looks at it."""

    def __init__(self, examples: Sequence[Example], input_size: int, pixels_per_step: int) -> None:
        affordable = len(examples) * _MOST_PIXELS / max(_pixels(examples, input_size), 1)
        third = int(np.clip(affordable, *_IMAGES)) // 3
        with_boxes = [example for example in examples if len(example.boxes)]
        chosen = {example.file for example in of_every_kind(with_boxes, 2 * third)}
        self._examples = [
            *(example for example in with_boxes if example.file in chosen),
            *_spread([example for example in examples if not len(example.boxes)], third),
        ]
        trained_pixels = _TRAINED_PER_VALIDATED * (
            _pixels(self._examples, input_size) + _PIXELS_PER_IMAGE * len(self._examples)
        )
        self._shortest_gap = min(trained_pixels / pixels_per_step, _LONGEST_WAIT)

    def is_due(self, step: int, validated_at: int) -> bool:
        """Tell whether enough steps have passed since the last validation."""
        return step - validated_at >= max(self._shortest_gap, GROWTH * validated_at)

    def scores(self, inspector: Inspector) -> ValidationScores:
        """Score an inspector's detections on the validation split."""
        card = inspector.card
        inspections = [inspector.inspect(example.path, min_score=MIN_SCORE) for example in self._examples]
        metrics = Metrics(Evidence.gather(self._examples, card.good_classes, card, inspections))
        return ValidationScores(metrics.map50 or 0.0, metrics.map50_95 or 0.0)


def of_every_kind(examples: Sequence[Example], count: int) -> list[Example]:
    """Take a sample from each combination of classes in turn, so that a rare class is all there."""
    kinds = defaultdict(list)
    for example in sorted(examples, key=lambda example: example.digest):
        kinds[frozenset([*example.classes.tolist(), *example.tags])].append(example)
    return [example for example in chain(*zip_longest(*kinds.values())) if example is not None][:count]


def _pixels(examples: Sequence[Example], input_size: int) -> float:
    return sum(input_size**2 * min(each.width, each.height) / max(each.width, each.height) for each in examples)


def _spread(examples: list[Example], most: int) -> list[Example]:
    return [examples[row] for row in np.linspace(0, len(examples) - 1, min(len(examples), most)).round().astype(int)]


def fitness(scores: ValidationScores) -> float:
    """Return the number by which the best epoch is chosen. Scores that are not numbers lose to all others."""
    total = scores.map50 + scores.map50_95
    return -1.0 if math.isnan(total) else float(total)


def torch_network(network: torch.nn.Module) -> Network:
    """Wrap a network as the runtime calls one, so that training is validated through the path that ships."""
    device = next(network.parameters()).device

    @torch.inference_mode()
    def forward(images: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        boxes, scores, *_ = network(torch.from_numpy(images).to(device))
        return boxes.cpu().numpy(), scores.cpu().numpy()

    return forward
