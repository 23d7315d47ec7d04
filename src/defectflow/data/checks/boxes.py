"""The rules on the place and size of boxes."""

import numpy as np

from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.schemas import CORNERS
from defectflow.data.tables import Tables

_ROUNDING = 0.5  # pixels outside the image that are clipped without a word

_BOX = "{source}, {where}: the {name} box ({x0:g}, {y0:g}, {x1:g}, {y1:g}) "
_BOX_RULES = (
    Rule("swapped-corners", "info", "extent", _BOX + "has its corners swapped. They were sorted.", low=0),
    Rule("empty-box", "warning", "area", _BOX + "has no area. It was dropped.", low=1e-6),
    Rule("box-far-outside", "warning", "inside", _BOX + "is mostly outside the image. It was dropped.", low=0.5),
    Rule("box-outside", "info", "overhang", _BOX + "is {overhang:.3g} px outside. It was clipped.", high=_ROUNDING),
    Rule("duplicate-box", "info", "repeats", _BOX + "is listed twice. It counts once.", high=0),
)


def repair_boxes(tables: Tables) -> None:
    """Repair the boxes that have one right reading, and move those that have none to `dropped`."""
    boxes = tables.boxes[tables.images.damage.isna().to_numpy()[tables.boxes.image]]
    written = boxes[CORNERS].to_numpy().reshape(-1, 2, 2)
    size = tables.images[["width", "height"]].to_numpy()[boxes.image][:, None]
    ordered = np.sort(written, axis=1)
    clipped = ordered.clip(0, size)
    area, visible = (np.diff(corners, axis=1).prod((1, 2)) for corners in (ordered, clipped))
    inside = np.divide(visible, area, out=np.ones_like(area), where=area > 0)

    repaired = boxes.copy()
    repaired[CORNERS] = clipped.reshape(-1, 4)
    measured = boxes.assign(
        extent=np.diff(written, axis=1).min((1, 2)),
        area=area,
        inside=inside,
        overhang=np.abs(ordered - clipped).max((1, 2)) * (inside >= 0.5),
        repeats=repaired.round(2).duplicated(["image", "name", *CORNERS]).astype(int),
    )
    broken = apply_rules(measured, _BOX_RULES, tables.findings)
    dropped = broken["empty-box"] | broken["box-far-outside"]
    tables.boxes = repaired[~dropped & ~broken["duplicate-box"]]
    tables.dropped = boxes[dropped]
