"""How often the gate, on its default settings, promotes a candidate at a known distance from the champion.

Usage: python -m benchmarks.gate_simulation [--trials N] [--sizes N...] [--project PROJECT]

The models are made up, so that their true figures are known. With a project whose last run had a champion, it also
draws tests from the stored detections of those two real models.
"""

import argparse
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.real_models import Pair, pair_with_gap
from benchmarks.simulated_models import SimulatedModel, SimulatedTest
from defectflow.config.gate import GateParams
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate import History, decide
from defectflow.evaluation.gate.comparison import Comparison
from defectflow.evaluation.gate.history import attempt_confidence

GATE = GateParams()
CHAMPIONS = (0.6, 0.9, 0.99, 1.0)
SIZES = (20, 50, 200, 1000)
NIGHTS = 31
_LOWER_MAP = "mAP50 lower by the margin"

Draw = Callable[[int, np.random.Generator], Pair]
"""Draws a test of so many images, and gives the candidate's and the champion's evidence on it."""
Rule = Callable[[Evidence, Evidence, int], bool]
"""Whether a candidate passes against a champion, at an attempt with this number."""


def whole_gate(candidate: Evidence, champion: Evidence, attempt: int) -> bool:
    """Data without good parts needs the overkill cap waived."""
    params = GateParams(max_overkill_rate=1) if candidate.defective.all() else GATE
    return decide(candidate, champion, params, History(1, attempt)).outcome == "promoted"


def map_rule(candidate: Evidence, champion: Evidence, attempt: int) -> bool:
    confidence = attempt_confidence(attempt)
    contest = Comparison(candidate, champion, GATE, confidence)
    return contest.has_common_ground and contest.gain.lower(confidence) > -GATE.margin


@dataclass(frozen=True)
class Cell:
    by_night: list[float]
    """The share that pass at each attempt of a month."""

    @property
    def month(self) -> float:
        """The chance that any night passes, with a new candidate and a new test each night, which is the worst case."""
        return 1 - math.prod(1 - share for share in self.by_night)


def simulate(rules: Sequence[Rule], draw: Draw, images: int, trials: int) -> list[Cell]:
    """A later attempt is only ever stricter, so each trial finds the last one at which it would pass."""
    random = np.random.default_rng(images)
    pairs = (draw(images, random) for _ in range(trials))
    nights = np.array([[_nights_passed(rule, *pair) for rule in rules] for pair in pairs])
    return [Cell([float(np.mean(column > night)) for night in range(NIGHTS)]) for column in nights.T]


def made_up(candidate: SimulatedModel, champion: SimulatedModel) -> Draw:
    def draw(images: int, random: np.random.Generator) -> Pair:
        test = SimulatedTest(images, random)
        return test.evidence(candidate), test.evidence(champion)

    return draw


def real(project: Path, gap: float) -> Draw:
    pair = pair_with_gap(project, gap)

    def draw(images: int, random: np.random.Generator) -> Pair:
        drawn = random.integers(len(pair[0]), size=images)
        candidate, champion = (replace(evidence.select(drawn), group=np.arange(images)) for evidence in pair)
        return candidate, champion

    return draw


def worse_candidates(map50: float) -> dict[str, SimulatedModel]:
    champion = SimulatedModel.at(map50)
    return {
        _LOWER_MAP: champion.scoring(map50 - GATE.margin),
        "Escapes higher by the margin": replace(champion, escapes=champion.escapes + GATE.margin),
        "Blind to one class": replace(champion, blind=True),
    }


def _nights_passed(rule: Rule, candidate: Evidence, champion: Evidence) -> int:
    if not rule(candidate, champion, 1):
        return 0
    return 1 + bisect_left(range(2, NIGHTS + 1), True, key=lambda attempt: not rule(candidate, champion, attempt))


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _print_better(project: Path | None, trials: int) -> None:
    print("Candidates that should pass: the first attempt, and the month's last.")
    middling = SimulatedModel.at(0.6)
    for gap in (0.05, 0.10):
        draws = {"Real": real(project, gap)} if project else {}
        for kind, draw in (draws | {"Made up": made_up(middling.scoring(0.6 + gap), middling)}).items():
            (cell,) = simulate([map_rule], draw, 200, trials)
            _row(f"mAP rule, 200 images, {gap:+}", kind, f"{cell.by_night[0]:.1%}", f"{cell.by_night[-1]:.1%}")
    fine = SimulatedModel.at(0.99)
    (cell,) = simulate([whole_gate], made_up(fine, fine), 1000, trials)
    _row("Whole gate, 1,000 images, equal at 0.99", "Made up", f"{cell.by_night[0]:.1%}", f"{cell.by_night[-1]:.1%}")


def _print_worse(project: Path | None, sizes: Sequence[int], trials: int) -> None:
    print(f"Worse candidates, on tests of {sizes} images: the first attempt / any in a month.")
    draws = {("Real", _LOWER_MAP): real(project, -GATE.margin)} if project else {}
    for map50 in CHAMPIONS:
        champion = SimulatedModel.at(map50)
        draws |= {(str(map50), title): made_up(model, champion) for title, model in worse_candidates(map50).items()}
    for (champion_title, title), draw in draws.items():
        rules = {title: whole_gate} | ({"The same, by the mAP rule alone": map_rule} if title == _LOWER_MAP else {})
        by_size = [simulate(list(rules.values()), draw, images, trials) for images in sizes]
        for rule_title, cells in zip(rules, zip(*by_size, strict=True), strict=True):
            _row(champion_title, rule_title, *(f"{cell.by_night[0]:.1%} / {cell.month:.1%}" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--project", type=Path)
    arguments = parser.parse_args()
    _print_better(arguments.project, arguments.trials)
    _print_worse(arguments.project, arguments.sizes, arguments.trials)


if __name__ == "__main__":
    main()
