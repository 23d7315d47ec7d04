"""The result of `shadow`."""

from dataclasses import dataclass

from defectflow.results.gate import Check
from defectflow.results.run import GateOutcome


@dataclass(frozen=True)
class ShadowCounts:
    """How far a shadow test has come, over all its calls."""

    parts: int
    """The distinct parts that the models have judged."""
    disputed: int
    """Those that they do not all treat alike."""
    asked: int
    labelled: int
    defective: int
    """Among the labelled ones."""


@dataclass(frozen=True, kw_only=True)
class ShadowResult:
    """Where a shadow test stands. Its fields are those that `shadow --json` prints."""

    outcome: GateOutcome
    version: int
    """The challenger."""
    compared_with: int
    reasons: list[str]
    checks: list[Check]
    counts: ShadowCounts
    folder: str
    """Where the images are handed out, and their labels come back."""
    to_label: list[str]
    """The images there whose labels are awaited, sorted by path. Empty once there is a decision."""
    more_parts: int | None
    """If the source has run out, about how many more parts would decide it, if the figures held."""
    attempt: int
    """The number of this shadow test against this champion."""
    run_id: str | None
    """The MLflow run that holds the evidence. None until the test has a part."""
    notes: list[str]
    """What this call left out of the source, and why."""
