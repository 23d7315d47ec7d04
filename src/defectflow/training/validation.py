"""Scoring a network on the validation split while it trains, and how often that is done."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.runtime import Inspector
from defectflow.runtime.detections import MIN_SCORE
from defectflow.runtime.inspector import Network
from defectflow.training.epochs import ValidationScores

_TRAINED_PER_VALIDATED = 2  # pixels, at least, between two looks
_GROWTH = 0.4  # of the steps so far, between two looks, so that a long training spends little on them
_MOST_WITH_BOXES = 400
_MOST_WITHOUT = 200


class Validator:
    """The validation split, or an even sample of a large one, and the steps that pass between two looks at it."""

    def __init__(self, examples: Sequence[Example], input_size: int, pixels_per_step: int) -> None:
        examples = [
            *_spread([example for example in examples if len(example.boxes)], _MOST_WITH_BOXES),
            *_spread([example for example in examples if not len(example.boxes)], _MOST_WITHOUT),
        ]
        self._examples = examples
        pixels = sum(input_size**2 * min(each.width, each.height) / max(each.width, each.height) for each in examples)
        self._shortest_gap = _TRAINED_PER_VALIDATED * pixels / pixels_per_step

    def is_due(self, step: int, validated_at: int) -> bool:
        """Tell whether enough steps have passed since the last validation."""
        return step - validated_at >= max(self._shortest_gap, _GROWTH * validated_at)

    def scores(self, inspector: Inspector) -> ValidationScores:
        """Score an inspector's detections on the validation split."""
        card = inspector.card
        inspections = [inspector.inspect(example.path, min_score=MIN_SCORE) for example in self._examples]
        metrics = Metrics(Evidence.gather(self._examples, card.good_classes, card, inspections))
        return ValidationScores(metrics.map50 or 0.0, metrics.map50_95 or 0.0)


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
