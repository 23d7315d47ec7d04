"""The schema of params.yaml, and the only home of defaults."""

import difflib
import math
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from defectflow.recipes import RECIPES
from defectflow.space import Space, parse_space

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
S3_URL = re.compile(r"s3://([\w.-]+)(?:/+(.*?))?/*", re.IGNORECASE)
"""Its groups are the bucket and the path."""


def _in_s3(url: str) -> str:
    if not S3_URL.fullmatch(url):
        raise ValueError("Write it as s3://bucket/path, and give credentials in environment variables")
    return url


S3Prefix = Annotated[str, AfterValidator(_in_s3)]
Backbone = Literal["mobilenetv4", "mobilenetv2", "resnet18", "darknet53", "darknet19", "tiny", "csp"]
Activation = Literal["relu", "leaky_relu", "mish", "silu"]
Neck = Literal["light", "yolov3", "pan", "passthrough", "fused", "none"]
Assigner = Literal["aligned", "best-anchor", "neighbours"]
BoxLoss = Literal["squared", "iou", "giou", "ciou", "alpha-ciou"]
Nms = Literal["hard", "linear", "gaussian"]
Optimiser = Literal["muon", "sgd", "adam"]
Schedule = Literal["linear", "cosine", "plateau"]
Operation = Literal[
    "identity", "auto_contrast", "equalize", "solarize", "posterize", "sharpness", "color", "contrast", "brightness",
    "rotate", "shear_x", "shear_y", "translate_x", "translate_y", "mixup", "mosaic",
]  # fmt: skip
Sampler = Literal["tpe", "random", "ppo"]
_STRIDES = [(4, 8, 16, 32)[start:end] for start in range(4) for end in range(start + 1, 5)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def _choices(options: Any) -> str:
    *others, last = get_args(options)
    return f"{', '.join(others)} or {last}"


class ModelParams(Section):
    name: str = setting("defectflow", "the name in the registry")
    publish: S3Prefix | None = setting(None, "an s3://bucket/path that gets every champion")

    @field_validator("name")
    @classmethod
    def _is_plain(cls, value: str) -> str:
        if not re.fullmatch(r"\w[\w. -]{0,199}", value):
            raise ValueError("Use up to 200 letters, digits, spaces, dots and dashes")
        return value


class DataParams(Section):
    source: S3Prefix | None = setting(None, "an s3://bucket/path from which each run takes new files")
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
    """The resolved recipe: these defaults, then the row that `recipe` names, then the user's own settings."""

    recipe: str = setting("default", "the detector; another recipe has other defaults for the settings below")
    epochs: Count | None = setting(None, "the length of the schedule")
    minutes: Positive | None = setting(None, "or its time; with both, the shorter; with neither, it fits the data")
    seed: int = setting(0, "with train.epochs, one seed repeats a run", ge=0, lt=2**32)
    weights: str = setting("pretrained", "the backbone's start: pretrained, random, or a local file")
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = setting("auto", "auto, cpu or cuda")
    input_size: int | None = setting(None, "pixels on the longer side; unset, it follows the boxes", ge=32, le=16384)
    crops: bool = setting(True, "train on crops where the boxes are small")
    class_agnostic: bool = setting(False, "learn every defect class as the one class 'defect'")

    backbone: Annotated[Backbone, AnyCase] = setting("mobilenetv4", _choices(Backbone))
    activation: Annotated[Activation | None, AnyCase] = setting(None, f"in the backbone: {_choices(Activation)}")
    neck: Annotated[Neck, AnyCase] = setting("light", _choices(Neck))
    strides: tuple[int, ...] | None = setting(None, "of the heads, such as [8, 16, 32]; unset, they follow the boxes")
    width: float = setting(1.0, "multiplies the channels", ge=0.05, le=4)
    depth: float = setting(1.0, "multiplies the repeated blocks", gt=0, le=4)

    assigner: Annotated[Assigner, AnyCase] = setting("aligned", "aligned (no anchors), best-anchor or neighbours")
    anchors: int = setting(3, "for each stride", ge=1, le=12)
    ignore_iou: Share = setting(1.0, "an unassigned anchor that overlaps a box by more is not pushed down")
    iou_objectness: bool = setting(False, "an assigned anchor's objectness learns its IoU, not 1")
    box_loss: Annotated[BoxLoss, AnyCase] = setting("ciou", _choices(BoxLoss))
    alpha: Positive = setting(3.0, "the power in alpha-ciou")
    favour_small_boxes: bool = setting(False, "weight the box loss by 2 - w * h")
    box_weight: Weight = setting(4.0, "of the box loss")
    class_weight: Weight = setting(1.0, "of the class loss")
    object_weight: Weight = setting(1.0, "of the objectness loss, with anchors")

    nms: Annotated[Nms, AnyCase] = setting("hard", _choices(Nms))
    nms_iou: Share = setting(0.5, "the overlap above which hard and linear NMS act")
    nms_sigma: Positive = setting(0.5, "the width of gaussian NMS")
    voting: bool = setting(True, "average each box that NMS keeps with its close neighbours")
    int8: bool = setting(True, "ship the network in int8 if validation shows no loss")

    flips: bool = setting(True, "turn off if a mirrored part would be a different case")
    turns: bool | None = setting(None, "by 90 degrees; unset, only if no class has a direction of its own")
    zoom: float = setting(1.25, "images are scaled from 1 / zoom to zoom", ge=1, le=4)
    calm_share: Share = setting(0.3, "the last part of training, with a fifth of the zoom and shift")
    rotation: float = setting(0.0, "images are turned by up to this many degrees", ge=0, le=180)
    vary_light: bool = setting(True, "vary brightness, contrast, gamma and focus")
    mosaic: Share = setting(0.0, "the share of samples that are four images joined")
    mixup: Share = setting(0.0, "the share that are two images blended")
    randaugment_n: int = setting(0, "RandAugment's operations on each sample", ge=0, le=16)
    randaugment_m: float = setting(4.0, "their magnitude, up to 10", ge=0, le=10)
    randaugment_ops: tuple[Annotated[Operation, AnyCase], ...] | None = setting(None, "those it draws from; unset, all")

    batch_size: int | None = setting(None, "images in each step; unset, it follows the data", ge=2, le=4096)
    optimiser: Annotated[Optimiser, AnyCase] = setting("muon", _choices(Optimiser))
    learning_rate: float = setting(0.005, "at the start", gt=0, le=1)
    momentum: float = setting(0.9, "of the optimiser", gt=0, lt=1)
    weight_decay: Weight = setting(0.05, "on the hidden convolutions")
    schedule: Annotated[Schedule, AnyCase] = setting("linear", f"how the rate falls: {_choices(Schedule)}")
    plateau_steps: Count = setting(3000, "steps without a lower loss before the rate is cut")
    plateau_factor: Share = setting(0.3, "what it is then multiplied by")
    stop_steps: Count | None = setting(None, "steps without a lower loss before training stops")
    frozen_stride: int | None = setting(None, "stages down to it are never trained; unset, by the strides", ge=0, le=32)
    frozen_share: float = setting(0.0, "of the schedule, with a pretrained backbone frozen", ge=0, lt=1)
    unfrozen_rate: Positive = setting(0.1, "multiplies the rate after that")

    @model_validator(mode="before")
    @classmethod
    def _start_from_the_row(cls, values: dict[str, Any]) -> dict[str, Any]:
        name = str(values.get("recipe", "default")).strip().lower()
        if name not in RECIPES:
            nearest = difflib.get_close_matches(name, RECIPES, 1, 0)[0]
            raise ValueError(f"train.recipe {name:.60} does not exist. Did you mean {nearest}?")
        return {**RECIPES[name], **values, "recipe": name}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.strides is not None and self.strides not in _STRIDES:
            raise ValueError("train.strides must be a run of 4, 8, 16 and 32, such as [8, 16].")
        if self.neck in ("passthrough", "fused") and self.strides != (32,):
            raise ValueError(f"train.neck {self.neck} feeds one head, and needs train.strides [32].")
        return self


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


class SearchParams(Section):
    trials: int = setting(0, "above 0, run searches first; search itself takes 0 as 20", ge=0, le=10_000)
    minutes: Positive | None = setting(None, "no trial starts after this long")
    share: float = setting(0.33, "of the full schedule, that a trial trains for", gt=0, le=1)
    sampler: Annotated[Sampler, AnyCase] = setting("tpe", _choices(Sampler))
    pruning: bool = setting(True, "stop trials that lag behind, by successive halving")
    max_latency_ms: Positive | None = setting(None, "the winner's p95; unset, gate.max_latency_ms")
    space: Space | None = setting(None, "such as {box_loss: [ciou, giou], zoom: {low: 1, high: 2}}")

    @field_validator("space", mode="before")
    @classmethod
    def _fits_the_settings(cls, space: Any) -> Any:
        return parse_space(space, TrainParams)

    @property
    def dimensions(self) -> Space:
        """The space, or the sampler's default one."""
        return self.space or parse_space(_POLICIES if self.sampler == "ppo" else _SPACE, TrainParams)

    @property
    def most_trials(self) -> float:
        return self.trials or (math.inf if self.minutes else _TRIALS)


_TRIALS = 20
_SPACE = {
    "learning_rate": {"low": 0.001, "high": 0.02, "log": True},
    "weight_decay": {"low": 0.01, "high": 0.5, "log": True},
    "box_weight": {"low": 1, "high": 10, "log": True},
    "zoom": {"low": 1, "high": 1.8},
    "mosaic": [0, 0.5],
    "vary_light": [True, False],
    "nms": get_args(Nms),
    "nms_iou": [0.35, 0.5, 0.65],
}
_POLICIES = {
    "randaugment_n": [1, 2, 3],
    "randaugment_m": list(range(1, 11)),
    "randaugment_ops": {"subset": get_args(Operation)},
}


class DaskParams(Section):
    workers: int = setting(0, "local processes for trials and ablations; 0 needs no cluster", ge=0, le=256)
    scheduler: str | None = setting(None, "or the address of a running scheduler, such as tcp://host:8786")

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("Set dask.workers or dask.scheduler, not both.")
        return self


class Params(Section):
    model: ModelParams = ModelParams()
    data: DataParams = DataParams()
    train: TrainParams = TrainParams()
    gate: GateParams = GateParams()
    search: SearchParams = SearchParams()
    dask: DaskParams = DaskParams()
