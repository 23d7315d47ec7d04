"""How many labels a shadow test needs, and how often it promotes a challenger that is worse by the margin.

A line is an endless draw of parts. Two models' verdicts on them are made up, or are those that real models gave on
their common test images, as two projects have stored them:

    python -m benchmarks.shadow_simulation --pair deeppcb CHALLENGER_PROJECT CHAMPION_PROJECT
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import multivariate_normal

from defectflow.config.gate import GateParams
from defectflow.data.dataset import Dataset
from defectflow.evaluation.paired import RateChange
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.rates import CONFIDENCE
from defectflow.monitoring.shadow.decision import UNDECIDED, Look, Terms
from defectflow.monitoring.shadow.parts import Action, Label, Parts
from defectflow.monitoring.shadow.rounds import FIRST_PARTS, draw, first_round_size, next_round_size

# Without caps that a rate could break, since each rejection would hide a chance of a wrong promotion.
TERMS = Terms(GateParams(max_escape_rate=0.5, max_overkill_rate=0.5), 0, CONFIDENCE)
MARGIN = TERMS.gate.margin
POWER = 0.8
_MOST_PARTS = 10_000
"""A test is given up once it has gone through this many parts of the rarer kind."""
_MOST_PARTS_IF_WORSE = 1500


class Mistakes(NamedTuple):
    """Of the good parts or of the defective ones, the shares on which the models are wrong."""

    challenger_only: float
    champion_only: float
    both: float

    @classmethod
    def made_up(cls, challenger: float, champion: float, correlation: float = 0.7) -> Self:
        """Make the mistakes of two models with these rates, whose scores are correlated."""
        normal = multivariate_normal(cov=[[1, correlation], [correlation, 1]], seed=0)
        both = float(normal.cdf(ndtri([challenger, champion])))
        return cls(challenger - both, champion - both, both)

    def behind_by(self, gap: float) -> Self:
        """Return the same with the challenger wrong on `gap` more, and as much disagreement as that allows."""
        disputed = max(self.challenger_only + self.champion_only, gap)
        return self._replace(challenger_only=(disputed + gap) / 2, champion_only=(disputed - gap) / 2)

    @property
    def chances(self) -> list[float]:
        """That neither is wrong, the challenger alone, the champion alone, and both."""
        return [1 - sum(self), *self]


@dataclass(frozen=True)
class Line:
    """A line with two models on it."""

    escapes: Mistakes
    overkill: Mistakes
    defect_share: float = 0.4

    def parts(self, count: int, random: np.random.Generator) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
        """Draw parts. Returns what the two models do with each, and which are defective."""
        shares = np.array([[1 - self.defect_share], [self.defect_share]])
        kind = random.choice(8, count, p=(shares * [self.overkill.chances, self.escapes.chances]).ravel())
        defective = kind >= 4
        wrong = np.column_stack([kind & 1, kind & 2]) > 0
        return np.where(wrong != defective[:, None], Action.STOP, Action.PASS).astype(np.int8), defective


class Trial(NamedTuple):
    """How one shadow test ended."""

    outcome: str
    labels: int
    parts: int
    rounds: int


def shadow_test(line: Line, random: np.random.Generator, withheld: float = 0, patience: int = _MOST_PARTS) -> Trial:
    """Go on until the test decides, with a look after each round.

    `withheld` is the share of the challenger's own escapes that the labeller never returns, as being hard to call.
    """
    most = patience / min(line.defect_share, 1 - line.defect_share)
    actions, defective = line.parts(FIRST_PARTS, random)
    size = first_round_size(actions, MARGIN) or len(actions)
    parts = Parts.none(2)
    look = Look(parts, TERMS)
    rounds = 0
    while True:
        drawn = draw(look, actions[:size], np.zeros((size, 2), bool), random)
        escaped = defective[:size] & (drawn.actions[:, 0] < drawn.actions[:, 1])
        returned = drawn.asked & ~(escaped & (random.random(size) < withheld))
        parts += replace(drawn, label=np.where(returned, defective[:size], drawn.label).astype(np.int8))
        rounds += 1
        look = Look(parts, TERMS)
        outcome, rule = look.ruling
        if rule != UNDECIDED or len(parts) >= most:
            return Trial(outcome, len(parts) - parts.count(Label.NOT_ASKED), len(parts), rounds)
        size = next_round_size(look)
        actions, defective = line.parts(size, random)


def promoted_share(line: Line, trials: int, random: np.random.Generator, withheld: float = 0) -> float:
    """Return the share of shadow tests that promote the challenger at any look."""
    outcomes = [shadow_test(line, random, withheld, _MOST_PARTS_IF_WORSE).outcome for _ in range(trials)]
    return outcomes.count("promoted") / trials


def random_test_power(line: Line, labels: int, trials: int, random: np.random.Generator) -> float:
    """Return how often one look at so many random labels proves both margins, by the gate's own bounds."""
    proven = 0
    for defective in random.binomial(labels, line.defect_share, trials):
        kinds = ((line.escapes, defective), (line.overkill, labels - defective))
        changes = (np.repeat([0.0, 1, -1, 0], random.multinomial(count, each.chances)) for each, count in kinds)
        proven += all(RateChange(each).upper(CONFIDENCE) <= MARGIN for each in changes)
    return proven / trials


def random_test_labels(line: Line, trials: int, random: np.random.Generator) -> int:
    """Return the size of the random test that has `POWER`, to within 4%."""
    low = 20.0
    high = _MOST_PARTS / line.defect_share
    while high / low > 1.04:
        middle = math.sqrt(low * high)
        if random_test_power(line, round(middle), trials, random) >= POWER:
            high = middle
        else:
            low = middle
    return round(high)


def stored_line(challenger: Path, champion: Path) -> Line:
    """Read the verdicts of two projects' last candidates, on the test images that they share."""
    own, other = map(_mistakes_by_image, (challenger, champion))
    wrong: dict[bool, list[tuple[bool, bool]]] = {True: [], False: []}
    for digest in own.keys() & other.keys():
        is_defective, is_wrong = own[digest]
        wrong[is_defective].append((is_wrong, other[digest][1]))
    patterns = ((True, False), (False, True), (True, True))
    escapes, overkill = (Mistakes(*(rows.count(each) / len(rows) for each in patterns)) for rows in wrong.values())
    return Line(escapes, overkill)


def _mistakes_by_image(project: Path) -> dict[str, tuple[bool, bool]]:
    """By digest, whether each test image is defective, and whether its verdict was wrong."""
    stored = project.glob(".defectflow/artifacts/*/artifacts/detections/candidate.npz")
    latest = max(stored, key=lambda file: file.stat().st_mtime)
    dataset = Dataset.load(latest.parents[1] / "dataset.json", Path())
    predictions = Predictions.load(latest)
    verdicts = dict(zip(predictions.files, predictions.inspections, strict=True))
    tested = [(each, each.is_defective(dataset.good_classes)) for each in dataset.examples if each.file in verdicts]
    return {each.digest: (is_bad, is_bad == (verdicts[each.file].verdict == "OK")) for each, is_bad in tested}


def _made_up_lines() -> Iterator[tuple[str, Line]]:
    for rate in (0.01, 0.05):
        yield f"Made up, {rate:.0%} wrong", Line(Mistakes.made_up(rate, rate), Mistakes.made_up(rate, rate))


def _savings(tie: Line, trials: int, random: np.random.Generator) -> list[str]:
    """The cells for two equal models: the mean labels, and those by which `POWER` of the tests have promoted."""
    ties = [shadow_test(tie, random) for _ in range(trials)]
    mean = np.mean([each.labels for each in ties])
    needed = [each.labels if each.outcome == "promoted" else math.inf for each in ties]
    enough = float(np.quantile(needed, POWER, method="higher"))
    at_random = random_test_labels(tie, trials, random)
    return [
        f"{np.median([each.parts for each in ties]):,.0f}",
        f"{np.median([each.rounds for each in ties]):.0f}",
        f"{np.isfinite(needed).mean():.0%}",
        f"{at_random:,}",
        *(f"{labels:,.0f} ({labels / at_random:.0%})" for labels in (mean, enough)),
    ]


def _row(name: str, line: Line, trials: int, random: np.random.Generator) -> list[str]:
    tie = replace(line, escapes=line.escapes.behind_by(0), overkill=line.overkill.behind_by(0))
    more_escapes = replace(tie, escapes=line.escapes.behind_by(MARGIN))
    more_overkill = replace(tie, overkill=line.overkill.behind_by(MARGIN))
    wrong = [promoted_share(each, trials, random) for each in (more_escapes, more_overkill)]
    disputed = np.dot([line.defect_share, 1 - line.defect_share], [sum(line.escapes[:2]), sum(line.overkill[:2])])
    shares = [f"{line.defect_share:.0%}", f"{disputed:.1%}"]
    return [name, *shares, *_savings(tie, trials, random), " / ".join(f"{share:.1%}" for share in wrong)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--pair", nargs=3, action="append", default=[], metavar=("NAME", "CHALLENGER", "CHAMPION"))
    parser.add_argument("--shares", type=float, nargs="+", default=[0.4, 0.1, 0.01], help="of defective parts")
    arguments = parser.parse_args()
    real = [(name, stored_line(Path(own), Path(other))) for name, own, other in arguments.pair]
    print("| Models | Defective | Disputed | Parts | Rounds | Promoted | At random | Mean | For 80% | Worse ones |")
    for name, line in [*real, *_made_up_lines()]:
        for share in arguments.shares:
            cells = _row(name, replace(line, defect_share=share), arguments.trials, np.random.default_rng(0))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
