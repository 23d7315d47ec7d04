"""The results of `search`, `ablate`, `compare` and `recipes`. Their fields are those that `--json` prints."""

from dataclasses import dataclass, field
from typing import Literal

from defectflow.results.conversion import JsonObject

TrialState = Literal["complete", "pruned", "failed"]
TrialOrigin = Literal["current", "champion", "drawn"]
IN_FOLDER = "map50 in "
"""With a folder's name after it, the key of an ablation's mAP50 on the images in that folder."""


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """A finished trial of a search. A figure that it did not get far enough to measure is None."""

    params: JsonObject
    """Its settings, by `section.key`."""
    number: int
    state: TrialState
    value: float | None = None
    """Validation mAP50. A pruned trial's is from when it stopped."""
    origin: TrialOrigin
    seconds: float | None = None
    latency_ms: float | None = None
    """The 95th percentile, from file to verdict."""
    too_slow: bool | None = None
    tuned_value: float | None = None
    """Validation mAP50 with the best NMS settings, if the trial took the lead and tried them."""
    error: str | None = None
    run_id: str


@dataclass(frozen=True)
class SearchResult:
    """The result of `search`, and the `search` field of the result of `run`."""

    dataset: str
    run_id: str
    trials: list[TrialResult]
    best: TrialResult | None
    """The winner with its NMS settings added, or None if no complete trial keeps the latency limit."""
    lines: str
    """What must change in params.yaml to train the winner."""
    report: str


@dataclass(frozen=True)
class FigureDifference:
    """How a figure differs from another run's or recipe's, with a two-sided 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class SeedStatistics:
    """The mean and spread of one figure over a recipe's seeds."""

    mean: float | None
    spread: float | None
    """The standard deviation, which needs two seeds."""


@dataclass(frozen=True)
class AblationRow:
    """A recipe's figures in an ablation."""

    recipe: str
    seeds: int
    start: str
    """In words, the weights that its backbone started from."""
    figures: dict[str, SeedStatistics]
    gains: dict[str, dict[str, FigureDifference]] = field(default_factory=dict)
    """Over each earlier recipe, by figure. They need two seeds, and both recipes to name classes or neither."""


@dataclass(frozen=True)
class AblationResult:
    """The result of `ablate`."""

    dataset: str
    run_id: str
    report: str
    table: str
    """The path of the rows as a CSV file."""
    rows: list[AblationRow]


@dataclass(frozen=True)
class ComparedRun:
    """A run in a comparison, scored on the validation images that all of the runs share."""

    name: str
    run_id: str
    dataset: str
    settings: dict[str, str]
    """Those in which the runs differ, as MLflow shows them."""
    figures: dict[str, float]
    differences: dict[str, FigureDifference]
    megabytes: float
    latency_ms: float
    """The median, from file to verdict."""
    training_seconds: float


@dataclass(frozen=True)
class ComparisonResult:
    """The result of `compare`."""

    runs: list[ComparedRun]
    shared_images: int
    comparable: bool
    notes: list[str]
    """Why the runs cannot be compared like for like."""
    report: str


@dataclass(frozen=True)
class RecipeSize:
    """A recipe's number of parameters, as `recipes` lists it."""

    name: str
    parameters: int
