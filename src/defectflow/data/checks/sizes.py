"""The rules on labels that were drawn on another frame than the image's: one of another size, or turned."""

import numpy as np
import pandas as pd

from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.formats.matching import has_same_shape
from defectflow.data.schemas import CORNERS, IMAGES
from defectflow.data.tables import Tables
from defectflow.results.data import Finding

_SIZES = ["stated_width", "stated_height", "width", "height"]
_SLACK = 1.02  # by which a box may overhang the frame that it was drawn on
_MANY_OUTSIDE = 0.2  # of the images
_MUCH_SMALLER = 0.6
_ENOUGH = 5  # images

_STATED = "{source} gives its size as {stated_width:g} × {stated_height:g}"
_RESIZED = Rule(
    "resized-image",
    "warning",
    "width",
    _STATED + ", so it seems to have been resized since. Its boxes were scaled to the real {width} × {height}.",
    high=0,
)
_MAYBE_TURNED = Rule(
    "wrong-size",
    "warning",
    "width",
    _STATED + ", which is the real size turned. If it was rotated after labelling, its boxes are in the wrong place.",
    high=0,
)
_STALE = Rule("wrong-size", "info", "width", _STATED + ". The real {width} × {height} is used.", high=0)


def fit_labels(tables: Tables) -> None:
    """Bring the boxes into the image's frame where a label states another size, or else mark the label as unusable.

    Either the image has changed since, or the stated size was never true. Where the boxes lie tells which.
    """
    _warn_of_exif(tables)
    wrong = tables.images[tables.images.stated_width.ge(0) & tables.images.fault.isna()]
    if wrong.empty:
        return
    kinds = _kinds(wrong, tables.boxes)
    for kind, rule in (("resized", _RESIZED), ("turned", _MAYBE_TURNED), ("stale", _STALE)):
        apply_rules(wrong[kinds == kind], [rule], tables.findings)

    resized = wrong[kinds == "resized"]
    scales = pd.DataFrame({"x": resized.width / resized.stated_width, "y": resized.height / resized.stated_height})
    tables.boxes[CORNERS] *= np.tile(scales.reindex(tables.boxes.image, fill_value=1.0), 2)

    lost = wrong[kinds == "lost"]
    causes = [
        f"its boxes were drawn at the size {width:g} × {height:g}, and the image has been turned or cut since"
        for width, height in zip(lost.stated_width, lost.stated_height, strict=True)
    ]
    IMAGES.add(
        tables.images,
        "fault",
        tables.images.fault.mask(tables.images.index.isin(lost.index), pd.Series(causes, lost.index, object)),
    )
    tables.boxes = tables.boxes[~tables.boxes.image.isin(lost.index)]


def _kinds(wrong: pd.DataFrame, boxes: pd.DataFrame) -> "pd.Series[str]":
    """Decide for all images of one stated and one real size together, so that every box is evidence."""
    reach = boxes.assign(x=boxes[["x0", "x1"]].max(axis=1), y=boxes[["y0", "y1"]].max(axis=1))
    reach = reach.groupby("image")[["x", "y"]].max().reindex(wrong.index) / _SLACK
    evidence = wrong[_SIZES].assign(
        beyond_real=(reach.x > wrong.width) | (reach.y > wrong.height),
        beyond_stated=(reach.x > wrong.stated_width) | (reach.y > wrong.stated_height),
    )[reach.x.notna()]
    groups = evidence.groupby(_SIZES)
    beyond_real = groups.beyond_real.transform("mean")
    fits_stated = groups.beyond_stated.transform("mean") <= _MANY_OUTSIDE
    same_shape = has_same_shape(*(evidence[column] for column in _SIZES))
    # Boxes that were drawn on a much larger frame would not all keep to one corner of it.
    keep_to_real = (
        beyond_real.eq(0)
        & (evidence.width < _MUCH_SMALLER * evidence.stated_width)
        & (groups.width.transform("size") >= _ENOUGH)
    )
    swapped = evidence.stated_width.eq(evidence.height) & evidence.stated_height.eq(evidence.width)
    kinds = np.select(
        [~fits_stated, same_shape & ~keep_to_real, beyond_real > _MANY_OUTSIDE, swapped],
        ["stale", "resized", "lost", "turned"],
        "stale",
    )
    return pd.Series(kinds, evidence.index, object).reindex(wrong.index, fill_value="stale")


def _warn_of_exif(tables: Tables) -> None:
    images = tables.images
    doubtful = images.file[images.maybe_unturned & images.index.isin(tables.boxes.image)]
    if len(doubtful):
        message = (
            f"EXIF turns or mirrors {len(doubtful)} images, such as this one, and their labels do not tell whether the "
            "labelling tool did so too. Their boxes are taken as drawn on the upright image; look at one."
        )
        tables.findings.append(Finding("exif-orientation", "warning", doubtful.iloc[0], message))
