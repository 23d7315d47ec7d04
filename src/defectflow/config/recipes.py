"""The recipe table. A row holds the `train` settings in which it differs from the default detector's."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

Row = Mapping[str, Any]
"""Values of `train` settings, by their names without the section."""


def _row(parent: Row, **changes: Any) -> Row:
    return MappingProxyType({**parent, **changes})


# What the papers share: whole images, anchors, and the optimiser settings of Darknet.
_PAPER = _row(
    {},
    crops=False,
    frozen_stride=0,
    batch_size=16,
    calm_share=0.0,
    assigner="best-anchor",
    box_loss="squared",
    box_weight=1.0,
    favour_small_boxes=True,
    optimiser="sgd",
    learning_rate=0.001,
    backbone_rate=1.0,
    weight_decay=0.0005,
    schedule="cosine",
    nms_iou=0.45,
    voting=False,
    turns=False,
)

# A: Wang and others, wheel-hub welds.
_YOLOV3 = _row(_PAPER, backbone="darknet53", neck="yolov3", strides=(8, 16, 32), input_size=416, ignore_iou=0.5)
_YOLOV3_C = _row(_YOLOV3, box_loss="ciou")
_BASELINE = _row(_PAPER, backbone="resnet18", strides=(8, 16, 32))

# C: He and Wang, spot welds.
_YOLOV2 = _row(
    _PAPER,
    backbone="darknet19",
    neck="passthrough",
    strides=(32,),
    anchors=5,
    input_size=224,
    ignore_iou=0.6,
    iou_objectness=True,
)
_M_YOLO = _row(_YOLOV2, backbone="mobilenetv2", neck="none")
_YOLOV2_TINY = _row(_YOLOV2, backbone="tiny", neck="none")
_FM_YOLO = _row(_M_YOLO, neck="fused")

# E: Wei and Su, aircraft rivets.
_YOLOV5 = _row(
    _PAPER,
    backbone="csp",
    neck="pan",
    strides=(8, 16, 32),
    input_size=640,
    assigner="neighbours",
    iou_objectness=True,
    box_loss="giou",
    box_weight=2.0,
    favour_small_boxes=False,
    learning_rate=0.01,
    momentum=0.937,
    nms_iou=0.5,
)
_YOLOV5_RA = _row(_YOLOV5, randaugment_n=3)
_YOLOV5_RA_ACIOU = _row(_YOLOV5_RA, box_loss="alpha-ciou")

HOUGH = "hough"
"""The one recipe without a network."""

RECIPES: Mapping[str, Row] = {
    "default": _row({}),
    "yolov3": _YOLOV3,
    "yolov3-m": _row(_YOLOV3, activation="mish"),
    "yolov3-c": _YOLOV3_C,
    "yolov3-mc": _row(_YOLOV3_C, activation="mish"),
    # B: Zhang, Fang and Xu, oil-seal castings.
    "yolov3-p2": _row(_YOLOV3, strides=(4, 8, 16, 32), batch_size=4),
    "yolov3-wk": _row(_YOLOV3, balance_anchors=True, batch_size=4),
    "yolov3-dw": _row(_YOLOV3, neck="residual", balance_loss=True, batch_size=4),
    # D: Yuan and Tan, refrigerator panels.
    "metal-yolov3": _row(
        _YOLOV3_C,
        class_agnostic=True,
        box_weight=10.0,
        favour_small_boxes=False,
        nms_iou=0.35,
        rotation=15.0,
        vary_light=False,
        optimiser="adam",
        schedule="plateau",
        frozen_share=9_000 / 39_000,
        stop_steps=10_000,
    ),
    "yolov2": _YOLOV2,
    "yolov2-tiny": _YOLOV2_TINY,
    "m-yolo": _M_YOLO,
    "fm-yolo": _FM_YOLO,
    "fgm-yolo": _row(_FM_YOLO, box_loss="giou"),
    "yolo-lite": _row(_YOLOV2_TINY, backbone="lite"),
    "tiny-yolo-dense": _row(_YOLOV2_TINY, backbone="tiny-dense"),
    "yolov2-reduced": _row(_YOLOV2, neck="reduced"),
    "yolov2-vehicle": _row(_YOLOV2, neck="three-level"),
    "yolov5": _YOLOV5,
    "yolov5-ra": _YOLOV5_RA,
    "yolov5-ra-aciou": _YOLOV5_RA_ACIOU,
    "rivet-yolov5": _row(_YOLOV5_RA_ACIOU, nms="gaussian"),
    "ssd": _row(_BASELINE, input_size=300),
    "faster-rcnn": _row(_BASELINE, input_size=600),
    HOUGH: _row({}, input_size=224, crops=False, nms_iou=0.45, voting=False),
}
BASELINES = ("ssd", "faster-rcnn", HOUGH)
"""The detectors that have no export. They are only compared with, and never shipped."""
