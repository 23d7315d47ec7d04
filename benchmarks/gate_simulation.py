"""How often the gate, on its default settings, promotes a candidate at a known distance from the champion.

Usage: python -m benchmarks.gate_simulation [--trials N] [--sizes N...]
"""

import argparse
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.simulated_models import SimulatedModel, SimulatedTest
from defectflow.config.gate import GateParams
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate import History, decide
from defectflow.evaluation.gate.contest import Contest
from defectflow.evaluation.gate.history import attempt_confidence

GATE = GateParams()
CHAMPIONS = (0.6, 0.9, 0.99, 1.0)
SIZES = (20, 50, 200, 1000)
NIGHTS = 31

Rule = Callable[[Evidence, Evidence, int], bool]
"""Whether a candidate passes against a champion, at an attempt with this number."""


def whole_gate(candidate: Evidence, champion: Evidence, attempt: int) -> bool:
    return decide(candidate, champion, GATE, History(1, attempt)).outcome == "promoted"


def map_rule(candidate: Evidence, champion: Evidence, attempt: int) -> bool:
    confidence = attempt_confidence(attempt)
    contest = Contest(candidate, champion, GATE, confidence)
    return contest.has_common_ground and contest.gain.lower(confidence) > -GATE.margin


@dataclass(frozen=True)
class Cell:
    by_night: list[float]
    """The share that pass at each attempt of a month."""

    @property
    def month(self) -> float:
        """The chance that any night passes, with a new candidate and a new test each night, which is the worst case."""
        return 1 - math.prod(1 - share for share in self.by_night)


def simulate(rule: Rule, candidate: SimulatedModel, champion: SimulatedModel, images: int, trials: int) -> Cell:
    """A later attempt is only ever stricter, so each trial finds the last one at which it would pass."""
    random = np.random.default_rng(images)
    nights = []
    for _ in range(trials):
        test = SimulatedTest(images, random)
        nights.append(_nights_passed(rule, test.evidence(candidate), test.evidence(champion)))
    return Cell([float(np.mean(np.array(nights) > night)) for night in range(NIGHTS)])


def worse_candidates(map50: float) -> dict[str, SimulatedModel]:
    champion = SimulatedModel.at(map50)
    return {
        "mAP50 lower by the margin": champion.scoring(map50 - GATE.margin),
        "Escapes higher by the margin": replace(champion, escapes=champion.escapes + GATE.margin),
        "Blind to one class": replace(champion, blind=True),
    }


def _nights_passed(rule: Rule, candidate: Evidence, champion: Evidence) -> int:
    if not rule(candidate, champion, 1):
        return 0
    return 1 + bisect_left(range(2, NIGHTS + 1), True, key=lambda attempt: not rule(candidate, champion, attempt))


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    arguments = parser.parse_args()

    print("Candidates that should pass: the first attempt, and the month's last.")
    for title, rule, map50, gap, images in (
        ("mAP rule", map_rule, 0.6, 0.05, 200),
        ("mAP rule", map_rule, 0.6, 0.10, 200),
        ("Whole gate", whole_gate, 0.99, 0, 1000),
    ):
        champion = SimulatedModel.at(map50)
        cell = simulate(rule, champion.scoring(map50 + gap), champion, images, arguments.trials)
        _row(title, map50, f"{gap:+}", images, f"{cell.by_night[0]:.1%}", f"{cell.by_night[-1]:.1%}")

    print(f"Worse candidates, on tests of {arguments.sizes} images: the first attempt / any in a month.")
    for map50 in CHAMPIONS:
        champion = SimulatedModel.at(map50)
        candidates = worse_candidates(map50)
        rows = [(title, whole_gate, candidate) for title, candidate in candidates.items()]
        rows.insert(1, ("The same, by the mAP rule alone", map_rule, rows[0][2]))
        for title, rule, candidate in rows:
            cells = [simulate(rule, candidate, champion, images, arguments.trials) for images in arguments.sizes]
            _row(map50, title, *(f"{cell.by_night[0]:.1%} / {cell.month:.1%}" for cell in cells))


if __name__ == "__main__":
    main()
