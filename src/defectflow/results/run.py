"""The result of `run`."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from defectflow.results.conversion import OPTIONAL
from defectflow.results.gate import Check, TestFigures
from defectflow.results.research import SearchResult

GateOutcome = Literal["promoted", "rejected", "inconclusive"]
RemedyKind = Literal["more_time", "more_parts", "good_parts", "labels"]


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """Where a run's training started, and whether it had time enough."""

    start: str
    """In words, such as "pretrained weights" or "version 3"."""
    parent: int | None = None
    """The version whose weights it went on from."""
    still_improving: bool
    """Whether more time would have helped."""
    message: str


@dataclass(frozen=True)
class Remedy:
    """Something that is likely to mend a rejected candidate's mistakes."""

    kind: RemedyKind
    message: str
    """What to do, and the evidence for it."""
    share: float
    """Of the candidate's mistakes on images that it never trained on, those that this cause explains."""
    classes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The images to look at, relative to data/, the clearest cases first."""


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """What became of a run's candidate. Its fields are those that `run --json` prints."""

    outcome: GateOutcome | Literal["unchanged"]
    last_outcome: GateOutcome | None = field(default=None, metadata=OPTIONAL)
    """With `unchanged`, the outcome that still holds."""
    kind: str = "detector"
    """The kind of model, as in its card."""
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
    training: TrainingSummary | None = None
    """None for a model that is not trained in epochs."""
    remedies: list[Remedy] = field(default_factory=list)
    """After a rejection, the likeliest first."""

    @property
    def standing_outcome(self) -> str:
        """The outcome that decides the exit code: this run's, or the one that it repeats."""
        return self.last_outcome or self.outcome

    def as_unchanged(self) -> Self:
        """Return the same result, marked as one that changes nothing."""
        if self.outcome == "unchanged":
            return self
        return replace(self, outcome="unchanged", last_outcome=self.outcome)
