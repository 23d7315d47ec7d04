"""The settings under `train`, grouped by who reads them. Users see them as one flat section."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict

from defectflow.config.fields import AnyCase, Count, Positive, Section, Share, Weight, choices, setting

Backbone = Literal[
    "mobilenetv4", "mobilenetv2", "resnet18", "darknet53", "darknet19", "tiny", "tiny-dense", "lite", "csp",
]  # fmt: skip
Activation = Literal["relu", "leaky_relu", "mish", "silu"]
Neck = Literal["light", "yolov3", "residual", "pan", "passthrough", "reduced", "three-level", "fused", "none"]
Assigner = Literal["aligned", "best-anchor", "neighbours"]
BoxLoss = Literal["squared", "iou", "giou", "ciou", "alpha-ciou"]
Nms = Literal["hard", "linear", "gaussian"]
Optimiser = Literal["muon", "sgd", "adam"]
CurveShape = Literal["linear", "cosine", "plateau"]
Operation = Literal[
    "identity", "auto_contrast", "equalize", "solarize", "posterize", "sharpness", "color", "contrast", "brightness",
    "rotate", "shear_x", "shear_y", "translate_x", "translate_y", "mixup", "mosaic",
]  # fmt: skip


def _version(value: object) -> int | str:
    text = str(value).strip().lower()
    if text != "champion" and not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ValueError("Give the number of a registered version, or champion")
    return text if text == "champion" else int(text)


Version = Annotated[int | Literal["champion"], BeforeValidator(_version)]


class Group(Section):
    """Some settings that one piece of code reads together."""

    model_config = ConfigDict(defer_build=True)  # every command imports the groups, and few use one alone


class RecipeSettings(Group):
    """Which row of the recipe table the other settings start from."""

    recipe: str = setting("default", "the detector; another recipe has other defaults for the settings below")


class BudgetSettings(Group):
    """How long training lasts."""

    epochs: Count | None = setting(None, "the length of training")
    minutes: Positive | None = setting(None, "or its time; with both, the shorter; with neither, until it levels off")


class StartSettings(Group):
    """What training starts from."""

    seed: int = setting(0, "without train.minutes, one seed repeats a run", ge=0, lt=2**32)
    weights: str = setting("pretrained", "the start: pretrained, random, a local file, or champion to go on from it")


class ShrinkingSettings(Group):
    """How a network is made smaller, and helped to make up for that."""

    prune: float = setting(0.0, "the share of channels to remove early in training, for a faster model", ge=0, le=0.9)
    teacher: Version | None = setting(None, "a registered version to learn from too: its number, or champion")


class DeviceSettings(Group):
    """Where training runs."""

    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = setting("auto", "auto, cpu or cuda")
    processes: int = setting(1, "that share each batch; on GPUs, each has its own", ge=1, le=64)


class InputSettings(Group):
    """What the network is shown, which the plan works out for the data."""

    input_size: int | None = setting(None, "pixels on the longer side; unset, it follows the boxes", ge=32, le=16384)
    input_scale: float = setting(1.0, "multiplies that, so that one search space suits any data", ge=0.25, le=4)
    crops: bool = setting(True, "train on crops where the boxes are small")
    class_agnostic: bool = setting(False, "learn every defect class as the one class 'defect'")


class NetworkSettings(Group):
    """The network's components and sizes. The assigner decides the kind of head, and so the kind of loss."""

    backbone: Annotated[Backbone, AnyCase] = setting("mobilenetv4", choices(Backbone))
    activation: Annotated[Activation | None, AnyCase] = setting(None, f"in the backbone: {choices(Activation)}")
    neck: Annotated[Neck, AnyCase] = setting("light", choices(Neck))
    strides: tuple[int, ...] | None = setting(None, "of the heads, such as [8, 16, 32]; unset, they follow the boxes")
    width: float = setting(1.0, "multiplies the channels", ge=0.05, le=4)
    depth: float = setting(1.0, "multiplies the repeated blocks", gt=0, le=4)
    assigner: Annotated[Assigner, AnyCase] = setting("aligned", "aligned (no anchors), best-anchor or neighbours")
    anchors: int = setting(3, "for each stride", ge=1, le=12)
    balance_anchors: bool = setting(False, "each class weighs the same in choosing them, however few its boxes")


class LossSettings(Group):
    """The terms of the loss, and their weights."""

    ignore_iou: Share = setting(1.0, "an unassigned anchor that overlaps a box by more is not pushed down")
    iou_objectness: bool = setting(False, "an assigned anchor's objectness learns its IoU, not 1")
    box_loss: Annotated[BoxLoss, AnyCase] = setting("ciou", choices(BoxLoss))
    alpha: Positive = setting(3.0, "the power in alpha-ciou")
    favour_small_boxes: bool = setting(False, "weight the box loss by 2 - w * h")
    box_weight: Weight = setting(4.0, "of the box loss")
    class_weight: Weight = setting(1.0, "of the class loss")
    object_weight: Weight = setting(1.0, "of the objectness loss, with anchors")
    balance_loss: bool = setting(False, "with anchors, each class weighs the same in the loss, however few its boxes")


class NmsSettings(Group):
    """How overlapping detections are merged. These go into the model's card under the same names."""

    nms: Annotated[Nms, AnyCase] = setting("hard", choices(Nms))
    nms_iou: Share = setting(0.5, "the overlap above which hard and linear NMS act")
    nms_sigma: Positive = setting(0.5, "the width of gaussian NMS")
    voting: bool = setting(True, "average each box that NMS keeps with its close neighbours")


class ExportSettings(Group):
    """How the trained network is turned into the file that ships."""

    int8: bool = setting(True, "ship the network in int8 if validation shows no loss")
    unknown_defects: bool = setting(False, "ship a good-parts model beside the detector, for defects never shown")


class CropSettings(Group):
    """How a training crop is placed, scaled and turned."""

    flips: bool = setting(True, "turn off if a mirrored part would be a different case")
    turns: bool | None = setting(None, "by 90 degrees; unset, only if no class has a direction of its own")
    zoom: float = setting(1.25, "scales images from 1 / zoom to zoom; more in a long training", ge=1, le=4)
    calm_share: Share = setting(0.3, "the last share of training, with less zoom and shift")


class AugmentationSettings(Group):
    """What is done to a crop once it is cut."""

    rotation: float = setting(0.0, "images are turned by up to this many degrees", ge=0, le=180)
    vary_light: bool = setting(True, "vary brightness, contrast, gamma and focus")
    mosaic: Share = setting(0.0, "the share of samples that are four images joined")
    mixup: Share = setting(0.0, "the share that are two images blended")
    randaugment_n: int = setting(0, "RandAugment's operations on each sample", ge=0, le=16)
    randaugment_m: float = setting(4.0, "their magnitude, up to 10", ge=0, le=10)
    randaugment_ops: tuple[Annotated[Operation, AnyCase], ...] | None = setting(None, "those it draws from; unset, all")


class BatchSettings(Group):
    """How many crops make a step."""

    batch_size: int | None = setting(None, "crops in each step; unset, it follows the data", ge=2, le=4096)


class OptimiserSettings(Group):
    """How a gradient changes the weights."""

    optimiser: Annotated[Optimiser, AnyCase] = setting("muon", choices(Optimiser))
    learning_rate: float = setting(0.0075, "at the start", gt=0, le=1)
    backbone_rate: Positive = setting(0.3, "multiplies it for a backbone that does not start at random")
    momentum: float = setting(0.9, "of the optimiser", gt=0, lt=1)
    weight_decay: Weight = setting(0.05, "on the hidden convolutions")


class CurveSettings(Group):
    """How the learning rate falls, what is frozen meanwhile, and when training stops early."""

    schedule: Annotated[CurveShape, AnyCase] = setting("linear", f"how the rate falls: {choices(CurveShape)}")
    plateau_steps: Count = setting(3000, "steps without a lower loss before the rate is cut")
    plateau_factor: Share = setting(0.3, "what it is then multiplied by")
    stop_steps: Count | None = setting(None, "steps without a lower loss before training stops")
    frozen_stride: int | None = setting(None, "stages down to it are never trained; unset, by the strides", ge=0, le=32)
    frozen_share: float = setting(0.0, "of training, with a pretrained backbone frozen", ge=0, lt=1)
    unfrozen_rate: Positive = setting(0.1, "multiplies the rate after that")
