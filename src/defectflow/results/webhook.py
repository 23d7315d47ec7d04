"""The messages that a schedule sends to its webhook."""

from dataclasses import dataclass

from defectflow.results.gate import TestFigures
from defectflow.results.run import Remedy, TrainingSummary


@dataclass(frozen=True)
class Message:
    """What every message holds."""

    text: str
    """One line for a chat tool."""
    model: str


@dataclass(frozen=True)
class OutcomeMessage(Message):
    """The message about a run that reached its end."""

    report: str
    """The report's URL."""
    outcome: str
    last_outcome: str | None
    version: int | None
    dataset: str
    test: TestFigures
    reasons: list[str]
    training: TrainingSummary | None
    remedies: list[Remedy]


@dataclass(frozen=True)
class FailureMessage(Message):
    """The message about a run that failed or was stopped."""

    error: str
    outcome: str = "failed"
