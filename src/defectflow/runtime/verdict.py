"""The one verdict. The line, the threshold search and the gate all call it, and nothing else decides."""

from dataclasses import dataclass
from typing import Literal

from .card import Card

Verdict = Literal["OK", "NG", "ERROR"]


@dataclass(frozen=True)
class Signals:
    """What a model measured in one image."""

    top_defect: float
    """The score of its highest defect detection, or 0."""
    frame_fault: str | None = None
    """In words, how the frame is unlike those that the model learned from."""


def verdict(signals: Signals, card: Card) -> Verdict:
    """Return NG for a defect that was found, whatever the frame is like, and OK only for a sound frame."""
    if signals.top_defect > 0 and signals.top_defect >= card.threshold:
        return "NG"
    return "ERROR" if signals.frame_fault else "OK"
