"""How a trial can end. The journal of a search stores these records."""

from dataclasses import dataclass
from typing import Literal

from defectflow.config.space import Settings


@dataclass(frozen=True)
class TunedNms:
    """The changes to a model's NMS settings that gave the highest validation mAP50, and that mAP50."""

    settings: Settings
    map50: float


@dataclass(frozen=True)
class Complete:
    """A trial that trained to its end, and was exported and scored on validation data."""

    map50: float
    seconds: float
    rung_scores: list[float]
    """Its mAP50 at each rung of successive halving. Empty without pruning."""
    latency_ms: float
    """The 95th percentile, from file to verdict."""
    too_slow: bool = False
    tuned: TunedNms | None = None
    state: Literal["complete"] = "complete"


@dataclass(frozen=True)
class Pruned:
    """A trial that was stopped at a rung, since it lagged behind the earlier ones."""

    seconds: float
    rung_scores: list[float]
    state: Literal["pruned"] = "pruned"

    @property
    def map50(self) -> float:
        return self.rung_scores[-1]


@dataclass(frozen=True)
class Failed:
    """A trial that crashed, or whose settings do not fit together."""

    error: str
    state: Literal["failed"] = "failed"


Outcome = Complete | Pruned | Failed
