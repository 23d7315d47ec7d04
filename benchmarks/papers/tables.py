"""Each paper's table: its data, its entries and its claims.

ResNet-18 stands in for a backbone without pretrained weights, unless the claim is about that backbone. Then both sides
start from random weights.
"""

from dataclasses import dataclass

from benchmarks.papers.claims import Claim
from defectflow.results.research import IN_FOLDER

SPOT_WELDS = "spot-welds"
"""The generated sample. Any other dataset is a folder of the public ones."""
# The papers' SGD needs hundreds of epochs, so every entry gets the default detector's optimiser.
QUICK_OPTIMISER = ("train.optimiser=muon", "train.learning_rate=0.005", "train.weight_decay=0.05")
_RESNET = ("train.backbone=resnet18", "train.backbone_rate=0.2")


@dataclass(frozen=True)
class Table:
    """One ablation. The first entry is its base, and each entry is a recipe with perhaps some changes."""

    dataset: str
    entries: tuple[str, ...]
    settings: tuple[str, ...]
    claims: tuple[Claim, ...]
    useful_map50: float = 0.5
    """If the base stays under this, training was too short to tell anything."""


_YOLOV2 = "yolov2:backbone=resnet18"
_REDUCED = "yolov2-reduced:backbone=resnet18"
_VEHICLE = "yolov2-vehicle:backbone=resnet18"
_FGM_AT_RANDOM = "fgm-yolo:weights=random"
_EQUAL_WEIGHTS = "metal-yolov3:box_weight=1"

TABLES = {
    "A": Table(
        "weld-seams",
        ("yolov3", "ssd", "faster-rcnn", "yolov3-m", "yolov3-c", "yolov3-mc"),
        (*_RESNET, "train.width=0.25", "train.input_size=256", "train.epochs=20", "data.good_classes=[good]"),
        (
            Claim("yolov3-m", "yolov3", 0.0101),
            Claim("yolov3-c", "yolov3", 0.0103),
            Claim("yolov3-mc", "yolov3", 0.0188),
            Claim("yolov3-mc", "ssd", 0.0162),
            Claim("yolov3-mc", "faster-rcnn", 0.0407),
        ),
    ),
    "B": Table(
        "aluminum-sheet",
        ("yolov3", "yolov3-wk", "yolov3-dw", "yolov3-p2"),
        (*_RESNET, "train.width=0.25", "train.batch_size=4", "train.epochs=15"),
        (
            Claim("yolov3-p2", "yolov3", 0.1558),
            Claim("yolov3-p2", "yolov3-wk", 0.081),
            Claim("yolov3-p2", "yolov3-dw", 0.028),
        ),
    ),
    "C": Table(
        "weld-seams",
        (_YOLOV2, _VEHICLE, _REDUCED, "m-yolo", "fm-yolo", "fgm-yolo"),
        ("train.backbone_rate=0.2", "train.epochs=20"),
        (
            Claim(_REDUCED, _VEHICLE),
            Claim("fm-yolo", "m-yolo", 0.0167, "ap75"),  # at least: that is over yolov2, which m-yolo is behind
            Claim("fgm-yolo", "fm-yolo", 0.0198, "ap75"),
            Claim("fgm-yolo", "fm-yolo", 0.0129, "map50_95"),
        ),
    ),
    "C-scenes": Table(
        SPOT_WELDS,
        ("yolov2", "yolov2-tiny", "yolo-lite", "tiny-yolo-dense", "hough", _FGM_AT_RANDOM),
        ("train.epochs=15",),
        (
            Claim(_FGM_AT_RANDOM, "yolov2", 0.0024),
            Claim(_FGM_AT_RANDOM, "yolov2", 0.0365, "ap75"),
            Claim(_FGM_AT_RANDOM, "yolov2", 0.0247, "map50_95"),
            Claim(_FGM_AT_RANDOM, "yolo-lite", figure="map50_95"),
            Claim(_FGM_AT_RANDOM, "tiny-yolo-dense", figure="map50_95"),
            *(Claim(_FGM_AT_RANDOM, "hough", figure=IN_FOLDER + s) for s in ("dark", "bright", "rusty", "stained")),
        ),
        useful_map50=0.9,
    ),
    "D": Table(
        "neu-det",
        (_EQUAL_WEIGHTS, "metal-yolov3"),
        ("train.backbone=resnet18", "train.width=0.25", "train.input_size=192", "train.epochs=20"),
        (Claim("metal-yolov3", _EQUAL_WEIGHTS),),
    ),
    "E": Table(
        "aluminum-sheet",
        ("yolov5", "yolov5-ra", "yolov5-ra-aciou", "rivet-yolov5"),
        (*_RESNET, "train.input_size=416", "train.epochs=40"),
        (
            Claim("yolov5-ra", "yolov5", 0.075),
            Claim("yolov5-ra-aciou", "yolov5-ra"),
            Claim("rivet-yolov5", "yolov5-ra-aciou"),
        ),
    ),
}
