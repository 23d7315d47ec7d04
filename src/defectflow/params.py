"""The schema of params.yaml, and the only home of defaults."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Number = Annotated[float, BeforeValidator(_not_a_flag)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Share = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[Whole, Field(ge=1)]
AnyCase = BeforeValidator(_folded)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ModelParams(Section):
    name: str = Field("defectflow", pattern=r"^\w[\w.-]*$", max_length=200)


class DataParams(Section):
    remote: str | None = None
    annotations: str | None = None
    unlabelled: Annotated[Literal["good", "skip"] | None, AnyCase] = None
    good_classes: tuple[str, ...] | None = None
    group_by: str | None = None
    split: tuple[Positive, Positive, Positive] = (6.0, 2.0, 2.0)
    max_set_aside: Share = 0.05
    max_drop: Share = 0.5

    @field_validator("good_classes", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) and "," not in value else value

    @field_validator("split", mode="before")
    @classmethod
    def _ratio_is_a_list(cls, value: Any) -> Any:
        return value.split(":") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _pattern_compiles(self) -> Self:
        try:
            re.compile(self.group_by or "")
        except re.error as error:
            raise ValueError(f"group_by is not a regular expression: {error}") from error
        return self


class TrainParams(Section):
    recipe: Annotated[Literal["default"], AnyCase] = "default"
    epochs: Count | None = None
    minutes: Positive | None = None
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    weights: str = "pretrained"
    input_size: Annotated[Whole, Field(ge=32, le=16384)] | None = None
    batch_size: Annotated[Whole, Field(ge=2, le=4096)] = 16
    learning_rate: Annotated[Positive, Field(le=1)] = 0.002
    flips: bool = True
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"


class GateParams(Section):
    min_map50: Share = 0.5
    min_accuracy: Share = 0.85
    max_escape_rate: Share = 0.10
    max_overkill_rate: Share = 0.10
    cap_bounds: bool = False
    escape_cost: Positive = 1.0
    margin: Share = 0.02
    min_defective_parts: Count = 10
    max_robustness_drop: Share | None = None
    max_latency_ms: Positive | None = None


class Params(Section):
    model: ModelParams = ModelParams()
    data: DataParams = DataParams()
    train: TrainParams = TrainParams()
    gate: GateParams = GateParams()
