"""The settings under `search` and `dask`."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import field_validator, model_validator

from defectflow.config.fields import AnyCase, Positive, Section, choices, setting
from defectflow.config.space import Space, parse_space
from defectflow.config.train import TrainParams
from defectflow.config.train_groups import Nms, Operation

Sampler = Literal["tpe", "random", "ppo"]


class SearchParams(Section):
    """The settings under `search`: how many trials there are, and how they are drawn and stopped."""

    trials: int = setting(0, "above 0, run searches first; search itself takes 0 as 20", ge=0, le=10_000)
    minutes: Positive | None = setting(None, "no trial starts after this long")
    share: float = setting(0.33, "of the full schedule, that a trial trains for", gt=0, le=1)
    sampler: Annotated[Sampler, AnyCase] = setting("tpe", choices(Sampler))
    pruning: bool = setting(True, "stop trials that lag behind, by successive halving")
    max_latency_ms: Positive | None = setting(None, "the winner's p95; unset, gate.max_latency_ms")
    space: Space | None = setting(None, "such as {box_loss: [ciou, giou], zoom: {low: 1, high: 2}}")

    @field_validator("space", mode="before")
    @classmethod
    def _fits_the_settings(cls, space: Any) -> Any:
        return parse_space(space, TrainParams)

    @property
    def dimensions(self) -> Space:
        """The space that is searched: the user's, or else the sampler's default."""
        return self.space or parse_space(_POLICIES if self.sampler == "ppo" else _SPACE, TrainParams)

    @property
    def most_trials(self) -> float:
        """How many trials may start. A search that only has a time limit may start any number."""
        return self.trials or (math.inf if self.minutes else _TRIALS)


_TRIALS = 20
# What suits one product and not the next: the detail that is needed, and how much variety few parts must be given.
_SPACE = {
    "input_scale": [0.7, 1.0, 1.4],
    "zoom": {"low": 1.1, "high": 1.8},
    "turns": [False, True],
    "backbone_rate": {"low": 0.05, "high": 1, "log": True},
    "nms": get_args(Nms),
    "nms_iou": [0.35, 0.5, 0.65],
}
_POLICIES = {
    "randaugment_n": [1, 2, 3],
    "randaugment_m": list(range(1, 11)),
    "randaugment_ops": {"subset": get_args(Operation)},
}


class DaskParams(Section):
    """The settings under `dask`: where trials run."""

    workers: int = setting(0, "local processes for trials and ablations; 0 needs no cluster", ge=0, le=256)
    scheduler: str | None = setting(None, "or the address of a running scheduler, such as tcp://host:8786")

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("Set dask.workers or dask.scheduler, not both.")
        return self
