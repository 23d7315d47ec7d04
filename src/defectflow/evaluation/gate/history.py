"""What a schedule accumulates: attempts against one champion, earlier champions, and changes to the labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.data.formats.entry import fold
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import overlaps
from defectflow.evaluation.rates import CONFIDENCE

_MONTH = 31  # attempts
_SAME_BOX_IOU = 0.5


@dataclass(frozen=True)
class LabelChanges:
    """How the test's labels differ from those in the champion's own dataset."""

    known: NDArray[np.bool_]
    """The images that its dataset had."""
    changed: NDArray[np.bool_]
    """Those of them whose boxes or classes are others now."""

    @classmethod
    def between(cls, before: Sequence[Example], now: Sequence[Example]) -> Self:
        earlier = {example.digest: example for example in before if example.split}
        known = [example.digest in earlier for example in now]
        changed = [example.digest in earlier and not _same_labels(earlier[example.digest], example) for example in now]
        return cls(np.array(known), np.array(changed))


@dataclass(frozen=True)
class History:
    """What the gate must know of the champion's past."""

    version: int | None = None
    """The champion's, if there is one."""
    attempt: int = 1
    """The candidate's number among those that have been tried against this champion."""
    earlier: Mapping[int, Evidence] = field(default_factory=dict)
    """By version, the earlier champions that scored better than this one when it was promoted."""
    labels: LabelChanges | None = None


def attempt_confidence(attempt: int) -> float:
    """Return the confidence that a comparison needs.

    The first attempt takes a risk of 5%, and the next 30 share another 5%. All later ones share a third 5%.
    """
    share = 1 if attempt == 1 else min(1, _MONTH / attempt) ** 2 / (_MONTH - 1)
    return 1 - (1 - CONFIDENCE) * share


def _same_labels(before: Example, now: Example) -> bool:
    """A box that was only nudged, or a name in another case, is the same."""
    old, new = ([fold(name) for name in example.classes.tolist()] for example in (before, now))
    if Counter(old) != Counter(new):
        return False
    same = (overlaps(before.boxes, now) >= _SAME_BOX_IOU) & np.equal.outer(np.array(old, str), np.array(new, str))
    return bool(same.any(0).all())
