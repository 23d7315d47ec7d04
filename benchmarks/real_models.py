"""Two real models at a chosen distance in mAP50, from the stored detections of a project's last run.

Swapping their detections on some images sets the gap between them, and keeps all their disagreement.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow.data.dataset import Dataset
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Predictions

_TOLERANCE = 0.0005

Pair = tuple[Evidence, Evidence]
"""The candidate's and the champion's."""


def pair_with_gap(project: Path, wanted: float) -> Pair:
    stored = project.glob(".defectflow/artifacts/*/artifacts/detections/champion.npz")
    artifacts = max(stored, key=lambda file: file.stat().st_mtime).parents[1]
    dataset = Dataset.load(artifacts / "dataset.json", Path())
    predicted = [Predictions.load(artifacts / "detections" / name) for name in ("candidate.npz", "champion.npz")]
    by_file = {example.file: example for example in dataset.examples}
    examples = [by_file[file] for file in predicted[0].files]

    def mixture(source: NDArray[np.intp]) -> Evidence:
        """Mix the models. Each image keeps the verdict that its own model gave. Misses are at the lower threshold."""
        inspections = [predicted[model].inspections[row] for row, model in enumerate(source)]
        card = replace(predicted[0].card, threshold=min(predictions.card.threshold for predictions in predicted))
        return Evidence.gather(examples, dataset.good_classes, card, inspections)

    first = np.zeros(len(examples), int)
    falling = _gap((mixture(first), mixture(1 - first))) > 0
    for seed in range(50):
        order = np.random.default_rng(seed).permutation(len(examples))
        ends = [0, len(examples)]
        while ends[1] - ends[0] > 1:
            swapped = (order < sum(ends) // 2).astype(int)
            pair = mixture(swapped), mixture(1 - swapped)
            if abs(_gap(pair) - wanted) <= _TOLERANCE:
                return pair
            ends[(_gap(pair) > wanted) != falling] = sum(ends) // 2
    raise SystemExit(f"The two models are too close for a gap of {wanted}.")


def _gap(pair: Pair) -> float:
    candidate, champion = (Metrics(evidence).map50 or 0.0 for evidence in pair)
    return candidate - champion
