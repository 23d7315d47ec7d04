"""Which `train` settings do nothing beside the others, such as `anchors` for a detector that has none."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from defectflow.config import train_groups as groups
from defectflow.config.recipes import BASELINES, HOUGH, RECIPES
from defectflow.config.space import Dimension, Range, Space, Subset
from defectflow.config.train import TrainParams

_FIXED_BACKBONES = ("mobilenetv4", "resnet18")
_SCALED_BACKBONES = ("mobilenetv2", "darknet53")  # their pretrained weights fit only at full size
_NECKS_WITHOUT_WIDTH = ("pan", "none")
_OPERATIONS_WITHOUT_MAGNITUDE = {"identity", "auto_contrast", "equalize", "mixup", "mosaic"}
_DEFAULTS = TrainParams().model_dump()


@dataclass(frozen=True)
class _Rule:
    settings: tuple[str, ...]
    """These do nothing where `holds` is true."""
    reads: tuple[str, ...]
    """The settings that `holds` looks at, besides `recipe`."""
    holds: Callable[[TrainParams], bool]
    cause: str
    """With settings' values in braces."""


def _has_no_width(train: TrainParams) -> bool:
    return train.backbone in _FIXED_BACKBONES and train.recipe not in BASELINES and train.neck in _NECKS_WITHOUT_WIDTH


def _has_no_depth(train: TrainParams) -> bool:
    one_level = train.strides is not None and len(train.strides) == 1
    neck_repeats = train.neck in ("yolov3", "residual") or (train.neck == "pan" and not one_level)
    return train.backbone in (*_FIXED_BACKBONES, "tiny", "lite") and (train.recipe in BASELINES or not neck_repeats)


def _starts_at_random(train: TrainParams) -> bool:
    if train.weights != "pretrained":
        return train.weights == "random"
    if train.backbone in _SCALED_BACKBONES:
        return train.width != 1 or train.depth != 1
    return train.backbone not in _FIXED_BACKBONES


def _has_no_magnitude(train: TrainParams) -> bool:
    return train.randaugment_ops is not None and set(train.randaugment_ops) <= _OPERATIONS_WITHOUT_MAGNITUDE


_NETWORK_GROUPS = (
    groups.NetworkSettings,
    groups.LossSettings,
    groups.CropSettings,
    groups.AugmentationSettings,
    groups.BatchSettings,
    groups.OptimiserSettings,
    groups.CurveSettings,
)
_OF_A_NETWORK = ("weights", *(name for group in _NETWORK_GROUPS for name in group.model_fields))
_OF_ANCHORS = ("anchors", "balance_anchors", "ignore_iou", "iou_objectness", "object_weight", "balance_loss")
_OF_THE_BOX_LOSS = ("box_loss", "alpha", "favour_small_boxes")
_RULES = (
    _Rule(_OF_A_NETWORK, (), lambda train: train.recipe == HOUGH, "{recipe} has no network"),
    _Rule(
        ("neck", "assigner", "box_weight", "class_weight", *_OF_ANCHORS, *_OF_THE_BOX_LOSS),
        (),
        lambda train: train.recipe in BASELINES,
        "{recipe} has torchvision's own neck, heads and loss",
    ),
    _Rule(
        ("width",),
        ("backbone", "neck"),
        _has_no_width,
        "the {backbone} backbone keeps its channels, and train.neck {neck} has none of its own",
    ),
    _Rule(
        ("depth",),
        ("backbone", "neck", "strides"),
        _has_no_depth,
        "neither the {backbone} backbone nor the neck has blocks to repeat",
    ),
    _Rule(
        _OF_ANCHORS,
        ("assigner",),
        lambda train: train.assigner == "aligned",
        "train.assigner is aligned, which has no anchors and no objectness",
    ),
    _Rule(
        ("ignore_iou", "iou_objectness"),
        ("object_weight",),
        lambda train: train.object_weight == 0,
        "train.object_weight is 0",
    ),
    _Rule(_OF_THE_BOX_LOSS, ("box_weight",), lambda train: train.box_weight == 0, "train.box_weight is 0"),
    _Rule(
        ("alpha",),
        ("box_loss",),
        lambda train: train.box_loss != "alpha-ciou",
        "train.box_loss is {box_loss}, not alpha-ciou",
    ),
    _Rule(("nms_iou",), ("nms",), lambda train: train.nms == "gaussian", "train.nms is gaussian, which has no limit"),
    _Rule(("nms_sigma",), ("nms",), lambda train: train.nms != "gaussian", "train.nms is {nms}, not gaussian"),
    _Rule(
        ("randaugment_m", "randaugment_ops"),
        ("randaugment_n",),
        lambda train: train.randaugment_n == 0,
        "train.randaugment_n is 0",
    ),
    _Rule(("randaugment_m",), ("randaugment_ops",), _has_no_magnitude, "none of train.randaugment_ops has a magnitude"),
    _Rule(
        ("plateau_steps", "plateau_factor"),
        ("schedule",),
        lambda train: train.schedule != "plateau",
        "train.schedule is {schedule}, not plateau",
    ),
    _Rule(
        ("frozen_stride", "frozen_share", "unfrozen_rate", "backbone_rate"),
        ("weights", "backbone", "width", "depth"),
        _starts_at_random,
        "this {backbone} backbone starts from random weights, which are never frozen or slowed",
    ),
    _Rule(("unfrozen_rate",), ("frozen_share",), lambda train: train.frozen_share == 0, "train.frozen_share is 0"),
)


def without_effect(train: TrainParams) -> dict[str, str]:
    """Find the settings whose values make no difference to this recipe, each with the cause."""
    causes: dict[str, str] = {}
    for rule in _RULES:
        if rule.holds(train):
            for name in rule.settings:
                causes.setdefault(name, rule.cause.format_map(dict(train)))
    return causes


def ignored(train: TrainParams) -> dict[str, str]:
    """Find the settings without effect that ask for something: neither the default nor the recipe has their value."""
    return {name: cause for name, cause in without_effect(train).items() if not _in_force_anyway(train, name)}


def cause_in_every_draw(name: str, train: TrainParams, given: Collection[str], space: Space) -> str | None:
    """Say why a setting has no effect in any trial that `space` can draw, or return None if it has one in some.

    `given` names the settings of `train` that the user has set, which hold whichever recipe is drawn.
    """
    reads = {read for rule in _RULES if name in rule.settings for read in rule.reads}
    cause = None
    for drawn in _draws(train, given, {key: space[key] for key in space if key in {*reads, "recipe"}}):
        cause = without_effect(drawn).get(name)
        if cause is None:
            break
    return cause


def _in_force_anyway(train: TrainParams, name: str) -> bool:
    value = getattr(train, name)
    nothing_frozen = name == "frozen_stride" and value == 0
    return nothing_frozen or value in (_DEFAULTS[name], RECIPES[train.recipe].get(name, _DEFAULTS[name]))


def _draws(train: TrainParams, given: Collection[str], space: Space) -> Iterator[TrainParams]:
    own = {name: getattr(train, name) for name in given}
    for values in itertools.product(*map(_extremes, space.values())):
        drawn = dict(zip(space, values, strict=True))
        recipe = drawn.get("recipe", train.recipe)
        yield train.model_copy(update={**_DEFAULTS, **RECIPES[recipe], **own, **drawn, "recipe": recipe})


def _extremes(dimension: Dimension) -> tuple[Any, ...]:
    """Enough of a dimension's values to tell whether any of them lets another setting act."""
    if isinstance(dimension, Range):
        return dimension.low, dimension.high
    return (dimension.subset,) if isinstance(dimension, Subset) else dimension
