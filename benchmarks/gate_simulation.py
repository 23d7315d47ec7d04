"""How often the gate promotes a candidate whose true mAP50 is a known distance from the champion's.

Usage: python -m benchmarks.gate_simulation PROJECT [--trials N]

It takes the stored detections of the two real models in the project's last run. Swapping their detections on some
images sets the gap between them, and keeps all their disagreement. Each trial then draws a test set from those images.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from defectflow.config.gate import GateParams
from defectflow.data.dataset import Dataset
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate import decide
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.trial import Trial

GATE = GateParams()
GAPS = (-GATE.margin, 0.0, 0.02, 0.05)
SIZES = (50, 200, 1000)
TOLERANCE = 0.0005

Pair = tuple[Evidence, Evidence]


def gap(pair: Pair) -> float:
    candidate, champion = (Metrics(evidence).map50 or 0.0 for evidence in pair)
    return candidate - champion


def pair_with_gap(artifacts: Path, wanted: float) -> Pair:
    dataset = Dataset.load(artifacts / "dataset.json", Path())
    trials = [Trial.load(artifacts / "detections" / name) for name in ("candidate.npz", "champion.npz")]
    by_file = {part.file: part for part in dataset.parts}
    parts = [by_file[file] for file in trials[0].files]
    flagged = np.array([trial.evidence(parts, dataset.good_classes).flagged for trial in trials])

    def mixture(source: np.ndarray) -> Evidence:
        """Each image keeps the verdict that its own model gave at its own threshold."""
        inspections = [trials[model].inspections[row] for row, model in enumerate(source)]
        mixed = Evidence.gather(parts, dataset.good_classes, trials[0].card, inspections)
        return replace(mixed, top_score=flagged[source, np.arange(len(parts))].astype(float))

    for seed in range(50):
        order, ends = np.random.default_rng(seed).permutation(len(parts)), [0, len(parts)]
        falling = gap((mixture(order * 0), mixture(order * 0 + 1))) > 0
        while ends[1] - ends[0] > 1:
            swapped = (order < sum(ends) // 2).astype(int)
            pair = mixture(swapped), mixture(1 - swapped)
            if abs(gap(pair) - wanted) <= TOLERANCE:
                return pair
            ends[(gap(pair) > wanted) != falling] = sum(ends) // 2
    raise SystemExit(f"The two models are too close for a gap of {wanted}.")


def simulate(artifacts: Path, wanted: float, trials: int) -> str:
    pair, rows = pair_with_gap(artifacts, wanted), []
    for size in SIZES:
        random, counts = np.random.default_rng(size), Counter[str]()
        for _ in range(trials):
            drawn = random.integers(len(pair[0]), size=size)
            candidate, champion = (replace(each.select(drawn), group=np.arange(size)) for each in pair)
            decision = decide(candidate, champion, GATE)
            counts[decision.outcome] += 1
            counts["rule"] += any(check.name == "map50_difference" and check.passed for check in decision.checks)
            counts["point"] += gap((candidate, champion)) > 0
        shares = (f"{counts[key] / trials:.1%}" for key in ("promoted", "inconclusive", "rejected", "rule", "point"))
        rows.append(f"| {100 * gap(pair):+.2f} | {size:,} | {' | '.join(shares)} |")
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    stored = arguments.project.glob(".defectflow/artifacts/*/artifacts/detections/champion.npz")
    artifacts = max(stored, key=lambda file: file.stat().st_mtime).parents[1]
    print("| True gap, points | Test images | Promoted | Inconclusive | Rejected | mAP rule met | Higher point score |")
    print("|---|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for rows in pool.map(simulate, [artifacts] * len(GAPS), GAPS, [arguments.trials] * len(GAPS)):
            print(rows, flush=True)


if __name__ == "__main__":
    main()
