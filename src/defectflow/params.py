"""The schema of params.yaml, and the only home of defaults."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class ModelParams(Section):
    name: str = setting("defectflow", "the name in the registry", pattern=r"^\w[\w. -]{0,199}$")


class DataParams(Section):
    remote: str | None = setting(None, "a DVC remote, such as s3://bucket/path, that gets every version")
    annotations: str | None = setting(None, "of rival labels, the format, file or folder to use")
    unlabelled: Annotated[Literal["good", "skip"] | None, AnyCase] = setting(
        None, "good or skip: what an image without a label is; unset, it stops the run"
    )
    good_classes: tuple[str, ...] | None = setting(None, "classes that are learned but never make a part NG")
    group_by: str | None = setting(None, "a regular expression that finds the part or lot in an image's path")
    split: tuple[Positive, Positive, Positive] = setting(
        (6.0, 2.0, 2.0), "train, validation and test shares, where the data declares none"
    )
    max_set_aside: Share = setting(0.05, "stop if a larger share of the images is unusable")
    max_drop: Share = setting(0.5, "stop if images or boxes fall by a larger share since the last version")

    @field_validator("remote")
    @classmethod
    def _holds_no_password(cls, value: str | None) -> str | None:
        if value and re.match(r"\w+://[^/@]*:[^@]*@", value):
            raise ValueError("Settings are logged, so give credentials in environment variables, not in the URL")
        return value

    @field_validator("good_classes", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) and "," not in value else value

    @field_validator("group_by")
    @classmethod
    def _compiles(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except re.error as error:
            raise ValueError(f"It is not a regular expression: {error}") from error
        return value

    @field_validator("split", mode="before")
    @classmethod
    def _ratio_is_a_list(cls, value: Any) -> Any:
        shares = value.split(":") if isinstance(value, str) else value
        if isinstance(shares, list) and len(shares) != 3:
            raise ValueError("Give three shares, such as [6, 2, 2]")
        return shares


class TrainParams(Section):
    recipe: Annotated[Literal["default"], AnyCase] = setting("default", "the detector to train")
    epochs: Count | None = setting(None, "the length of the schedule")
    minutes: Positive | None = setting(None, "or its time; with both, the shorter; with neither, it fits the data")
    seed: int = setting(0, "with train.epochs, one seed repeats a run", ge=0, lt=2**32)
    weights: str = setting("pretrained", "the backbone's start: pretrained, random, or a local file")
    input_size: int | None = setting(None, "pixels on the longer side; unset, it follows the boxes", ge=32, le=16384)
    batch_size: int = setting(16, "images in each step", ge=2, le=4096)
    learning_rate: float = setting(0.005, "at the start; it falls in a straight line", gt=0, le=1)
    flips: bool = setting(True, "turn off if a mirrored part would be a different case")
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = setting("auto", "auto, cpu or cuda")


class GateParams(Section):
    min_map50: Share = setting(0.5, "floor on the test mAP50")
    min_accuracy: Share = setting(0.85, "floor on the share of test images judged right")
    max_escape_rate: Share = setting(0.10, "cap on defective parts called OK; a placeholder for your plant's")
    max_overkill_rate: Share = setting(0.10, "cap on good parts called NG; a placeholder too")
    cap_bounds: bool = setting(False, "hold each rate's 95% bound, not the rate, to its cap")
    escape_cost: Positive = setting(1.0, "the weight of the escape rate against the overkill rate")
    margin: Share = setting(0.02, "how far behind the champion a candidate may possibly be")
    min_defective_parts: Count = setting(10, "with fewer in the test, the outcome is inconclusive")
    max_robustness_drop: Share | None = setting(None, "cap on the fall in mAP50 or accuracy on disturbed images")
    max_latency_ms: Positive | None = setting(None, "cap on the p95 time from file to verdict, on this machine")


class Params(Section):
    model: ModelParams = ModelParams()
    data: DataParams = DataParams()
    train: TrainParams = TrainParams()
    gate: GateParams = GateParams()
