"""The messages that a schedule sends to its webhook."""

from dataclasses import dataclass

from defectflow.results.drift import Episode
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


@dataclass(frozen=True)
class DriftMessage(Message):
    """The message about an episode of drift."""

    station: str | None
    record: str
    """The record's folder."""
    report: str | None
    """The page's URL."""
    episode: Episode
    outcome: str = "drift"
