"""The result of `run`."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from defectflow.results.conversion import OPTIONAL
from defectflow.results.gate import Check, TestFigures
from defectflow.results.research import SearchResult

GateOutcome = Literal["promoted", "rejected", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """What became of a run's candidate. Its fields are those that `run --json` prints."""

    outcome: GateOutcome | Literal["unchanged"]
    last_outcome: GateOutcome | None = field(default=None, metadata=OPTIONAL)
    """With `unchanged`, the outcome that still holds."""
    version: int | None
    same_as: int | None = None
    """The version, from an earlier run, that the candidate turned out to be."""
    compared_with: int | None
    champion: int | None = None
    """The champion of now, which a person may have changed since the run."""
    dataset: str
    run_id: str
    report: str
    report_url: str | None
    reasons: list[str]
    checks: list[Check]
    more_test_images: int | None
    threshold: float
    threshold_note: str
    test_uses: int
    test: TestFigures
    seconds: dict[str, float] = field(default_factory=dict)
    """How long each step took."""
    search: SearchResult | None = None

    @property
    def standing_outcome(self) -> str:
        """The outcome that decides the exit code: this run's, or the one that it repeats."""
        return self.last_outcome or self.outcome

    def as_unchanged(self) -> Self:
        """Return the same result, marked as one that changes nothing."""
        if self.outcome == "unchanged":
            return self
        return replace(self, outcome="unchanged", last_outcome=self.outcome)
