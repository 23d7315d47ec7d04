"""What a schedule accumulates: attempts against one champion, earlier champions, and changes to the labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate.labels import LabelChanges
from defectflow.evaluation.rates import CONFIDENCE

_MONTH = 31  # attempts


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
