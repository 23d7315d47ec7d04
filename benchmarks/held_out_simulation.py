"""How often a threshold from held-out good parts keeps a test within the overkill cap.

Usage: python -m benchmarks.held_out_simulation [--trials N]
"""

import argparse
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from defectflow.evaluation.held_out import overkill_rank, score_at_rank

Distances = Callable[[np.random.Generator, int], NDArray[np.float64]]
SHAPES: dict[str, Distances] = {
    "normal": lambda random, count: random.normal(1, 0.1, count),
    "skewed": lambda random, count: random.lognormal(0, 0.4, count),
    "heavy tail": lambda random, count: 1 + random.pareto(3, count),
    "5% outliers": lambda random, count: random.normal(1, 0.1, count) + (random.random(count) < 0.05),
}
_REFUSED = 0.005  # of the good test frames, by the frame check, at a cap of 10%


def simulate(shape: str, parts: int, cap: float, trials: int, photos: int = 1) -> tuple[float, float]:
    """Return the share of tests that meet the cap, and the mean overkill. Each split has `parts` good parts."""
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(parts), photos)
    rank = overkill_rank(parts, parts, cap)

    def scores() -> NDArray[np.float64]:
        distances = SHAPES[shape](random, parts)[group] * random.lognormal(0, 0.03, len(group))
        return distances / (distances + 1)

    overkill = np.zeros(trials)
    for trial in range(trials):
        threshold = score_at_rank(scores(), group, rank)
        refused = random.random(len(group)) < _REFUSED * cap / 0.1
        overkill[trial] = np.mean((scores() >= threshold) | refused)
    return float(np.mean(overkill <= cap + 1e-9)), float(overkill.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("Over all shapes of scores: the least share of tests within the cap, and the range of the mean overkill")
    for cap, photos in ((0.1, 1), (0.1, 5), (0.02, 1)):
        for parts in (10, 20, 50, 200):
            met, overkill = np.transpose([simulate(shape, parts, cap, trials, photos) for shape in SHAPES])
            print(
                f"cap {cap:.0%}, {parts} parts of {photos} photos: "
                f"{met.min():.0%}, {overkill.min():.1%} to {overkill.max():.1%}"
            )


if __name__ == "__main__":
    main()
