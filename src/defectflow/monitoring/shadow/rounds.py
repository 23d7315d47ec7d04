"""How far each round of a shadow test goes, and whose labels it asks for.

None of this bears on how often a test is wrong, only on how many labels it takes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.shadow.decision import Look
from defectflow.monitoring.shadow.parts import CHALLENGER, Action, Label, Parts, are_disputed

FIRST_PARTS = 2000
"""The most that a first round goes through."""
_FIRST_DISPUTES = 20
_FIRST_HELD = 6  # over the margin: so many defects prove it where the models never disagree
_GROWTH = (1.2, 2.0)  # of the test in one round, at least and at most
_GROWTH_WHILE_SMALL = 3
_SMALL = 100  # labels
_MOST_AWAITED = 0.1
_FIRST_LABELS = {Action.STOP: 12, Action.REVIEW: 4, Action.PASS: 6}
_DISPUTES_TO_A_PASSED = 25
_FINEST_MARGIN = 0.005  # that rounds are sized for


def takes_a_round(parts: Parts, awaited: int) -> bool:
    """Tell whether enough labels are in to ask for more. A few images that nobody can call must not stop a test."""
    return bool(awaited <= _MOST_AWAITED * parts.asked.sum())


def first_round_size(actions: NDArray[np.int8], margin: float) -> int | None:
    """Return how many of these parts make the first round, or None if it should take more."""
    enough_disputes = are_disputed(actions).cumsum() >= _FIRST_DISPUTES
    enough_held = (actions[:, CHALLENGER] != Action.PASS).cumsum() >= _FIRST_HELD / max(margin, _FINEST_MARGIN)
    ends = np.flatnonzero(enough_disputes | enough_held)
    return int(ends[0]) + 1 if len(ends) else None


def next_round_size(look: Look) -> int:
    """Return how many parts to add: as many as would decide it if the figures held, but for a limit on either side."""
    least, most = _GROWTH
    if look.parts.asked.sum() < _SMALL:
        most = _GROWTH_WHILE_SMALL
    return math.ceil(len(look.parts) * (min(max(look.growth, least), most) - 1))


def draw(look: Look, actions: NDArray[np.int8], new_class: NDArray[np.bool_], random: np.random.Generator) -> Parts:
    """Choose the labels of the round that follows a look: of all disputed parts, and of a sample of the others."""
    disputed = are_disputed(actions)
    weight = np.ones(len(actions))
    presumed = np.full(len(actions), Label.NOT_ASKED, np.int8)
    label = np.where(disputed, Label.AWAITED, Label.NOT_ASKED).astype(np.int8)
    for action, least in _FIRST_LABELS.items():
        rows = np.flatnonzero(_all_do(action, actions))
        if not len(rows):
            continue
        usual = _usual_label(look.parts, action)
        fewest = min(least / 2, len(rows) / 3) if len(look.parts) else least  # a later round may be an hour's parts
        wanted = len(rows) / _parts_to_a_label(look, action, usual, float(disputed.mean()))
        count = min(math.ceil(max(fewest, wanted)), len(rows))
        weight[rows] = len(rows) / count
        presumed[rows] = usual
        label[random.choice(rows, count, replace=False)] = Label.AWAITED
    return Parts(actions, new_class, weight, presumed, label)


def _all_do(action: Action, actions: NDArray[np.int8]) -> NDArray[np.bool_]:
    return np.asarray((actions == action).all(1))


def _usual_label(earlier: Parts, action: Action) -> Label:
    """The label of most of the earlier parts that all models treated so."""
    counts = np.bincount(earlier.label[_all_do(action, earlier.actions)], minlength=len(Label))
    if counts[Label.GOOD] == counts[Label.DEFECTIVE]:
        return Label.GOOD if action == Action.PASS else Label.NOT_ASKED
    return Label.GOOD if counts[Label.GOOD] > counts[Label.DEFECTIVE] else Label.DEFECTIVE


def _parts_to_a_label(look: Look, action: Action, usual: Label, disputed: float) -> float:
    """A label adds little noise while it stands for fewer parts than one over the margin.

    The parts that all pass are most of a line, and tell only how many good ones there are. So they get few labels
    unless overkill is what is in doubt. The more is disputed, the lower are the stakes, and the less the noise matters.
    """
    margin = max(look.terms.gate.margin, _FINEST_MARGIN)
    if action != Action.PASS:
        return (1 if usual == Label.DEFECTIVE else 0.35) / margin
    if look.waits_for_overkill:
        return max(1 / margin, 0.8 * disputed / margin**2)
    return _DISPUTES_TO_A_PASSED / disputed if disputed else math.inf
