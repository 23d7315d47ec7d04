"""What the gate found: its checks, and the candidate's figures on the test."""

from dataclasses import dataclass, field
from typing import NamedTuple

from defectflow.results.conversion import HIDDEN

SHADOW_ADVICE = "'defectflow shadow SOURCE' can settle it on the line's own images, with far fewer labels."
"""The last reason of an inconclusive decision that is open to a shadow test."""


class Shortage(NamedTuple):
    """How many groups of the test are behind a figure, and how many it needs."""

    groups: int
    needed: int


@dataclass(frozen=True)
class Check:
    """One thing that the gate has checked, and how it came out."""

    name: str
    title: str
    passed: bool | None
    """None if the test cannot measure it."""
    message: str
    value: float | None = None
    limit: float | None = None
    bound: float | None = None
    """One-sided, on the unfavourable side."""
    shortage: Shortage | None = field(default=None, metadata=HIDDEN)
    """Set if the test is too small to measure it."""


@dataclass(frozen=True)
class TestFigures:
    """A model's figures on the test split. What cannot be measured is None."""

    map50: float | None
    map50_95: float | None
    accuracy: float | None
    escape_rate: float | None
    overkill_rate: float | None
    images: int
    ap50: dict[str, float] = field(default_factory=dict)
    miss_rate: dict[str, float | None] = field(default_factory=dict)
    auroc: float | None = None
    """By image: the chance that a defective part scores higher than a good one."""
    review_rate: float | None = None
    """The share of parts with the verdict REVIEW. None unless a review is asked for."""
