"""Giving each image the label that belongs to it, in its own pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from defectflow.data.formats.entry import Box, Corners, Entry, fold
from defectflow.data.probe import Probe

_SAME_BOX = 1.5  # pixels by which formats may round one box differently


@dataclass(frozen=True)
class ImageLabel:
    """What the label files say of one image. `schemas` explains the fields that are columns."""

    source: str | None = None
    fault: str | None = None
    rival: str | None = None
    stated_size: tuple[float, float] | None = None
    """The size that the label gives, if that is not the image's."""
    maybe_unturned: bool = False
    boxes: Sequence[Box] = ()
    """In pixels of the upright image."""
    tags: Sequence[str] = ()
    """The words that label the image as a whole, as they are written."""


def choose_label(probe: Probe, entries: list[Entry]) -> ImageLabel:
    """Choose among the entries of one image, and note any that disagrees."""
    if not entries:
        return ImageLabel()
    faulty = [entry for entry in entries if entry.fault]
    if faulty:
        return ImageLabel(faulty[0].source, faulty[0].fault)
    tags = list(dict.fromkeys(tag for entry in entries for tag in entry.tags))
    located = [entry for entry in entries if entry.boxes or not entry.tags]  # a verdict alone is no rival of boxes
    first, *others = sorted(located or entries, key=lambda entry: entry.relative)
    corners, stated_size = _in_pixels(first, probe)
    if stated_size and first.format == "masks":
        sizes = f"{stated_size[0]:g} × {stated_size[1]:g}, and the photo {probe.width} × {probe.height}"
        return ImageLabel(first.source, f"the mask has another shape: it is {sizes}")
    # Only a quarter turn of an oblong image shows in the size that a label states.
    size_tells = probe.orientation >= 5 and first.size is not None and probe.width != probe.height
    maybe_unturned = probe.orientation > 1 and not size_tells
    rivals = (e.source for e in others if not _agree(first, corners, e, _in_pixels(e, probe)[0]))
    boxes = [Box(box.name, own, box.where, box.ignored) for box, own in zip(first.boxes, corners, strict=True)]
    return ImageLabel(first.source, None, next(rivals, None), stated_size, maybe_unturned, boxes, tags)


def _agree(first: Entry, first_corners: list[Corners], second: Entry, second_corners: list[Corners]) -> bool:
    if len(first_corners) != len(second_corners):
        return False
    names = [np.array([fold(box.name) for box in entry.boxes]) for entry in (first, second)]
    corners = [np.reshape(rows, (-1, 4)) for rows in (first_corners, second_corners)]
    return all(
        ((names[1 - side] == name) & (np.abs(corners[1 - side] - box).max(1) <= _SAME_BOX)).any()
        for side in (0, 1)
        for name, box in zip(names[side], corners[side], strict=True)
    )


def _in_pixels(entry: Entry, probe: Probe) -> tuple[list[Corners], tuple[float, float] | None]:
    """The corners in the upright image, and the stated size if it is wrong."""
    width = probe.width
    height = probe.height
    corners = [box.corners for box in entry.boxes]
    if entry.relative:
        return [(x0 * width, y0 * height, x1 * width, y1 * height) for x0, y0, x1, y1 in corners], None
    if entry.size is None or entry.size == (width, height) or not width:
        return corners, None
    orientation = probe.orientation if entry.size == (height, width) else 1
    if orientation >= 5:
        # The tool ignored EXIF and labelled the frame as stored. Orientations 5 to 8 swap the axes.
        corners = [(y0, x0, y1, x1) for x0, y0, x1, y1 in corners]
        if orientation in (6, 7):
            corners = [(width - x1, y0, width - x0, y1) for x0, y0, x1, y1 in corners]
        if orientation in (7, 8):
            corners = [(x0, height - y1, x1, height - y0) for x0, y0, x1, y1 in corners]
        return corners, None
    if entry.format == "masks" and has_same_shape(*entry.size, width, height):
        scale = np.tile(np.divide((width, height), entry.size), 2)
        return [tuple((box * scale).tolist()) for box in np.array(corners)], None
    return corners, entry.size


def has_same_shape(width: Any, height: Any, other_width: Any, other_height: Any) -> Any:
    """Tell whether one size is the other scaled, but for rounding. It takes numbers, or columns of them."""
    rounding = (width + height + other_width + other_height) / 2
    return abs(width * other_height - height * other_width) <= rounding
