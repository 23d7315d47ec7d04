"""Giving each image the label that belongs to it, in its own pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from defectflow.data.formats.entry import Box, Corners, Entry, fold

_SAME_BOX = 1.5  # pixels by which formats may round one box differently


@dataclass(frozen=True)
class ImageLabel:
    """What the label files say of one image. The text fields are the columns of the same names."""

    source: str | None = None
    fault: str | None = None
    rival: str | None = None
    stored_size: str | None = None
    boxes: Sequence[Box] = ()
    """In pixels of the upright image."""
    tags: Sequence[str] = ()
    """The words that label the image as a whole, as they are written."""


def choose_label(path: Path, size: tuple[int, int], entries: list[Entry]) -> ImageLabel:
    """Choose among the entries of one image, and note any that disagrees."""
    if not entries:
        return ImageLabel()
    faulty = [entry for entry in entries if entry.fault]
    if faulty:
        return ImageLabel(faulty[0].source, faulty[0].fault)
    tags = list(dict.fromkeys(tag for entry in entries for tag in entry.tags))
    located = [entry for entry in entries if entry.boxes or not entry.tags]  # a verdict alone is no rival of boxes
    first, *others = sorted(located or entries, key=lambda entry: entry.relative)
    corners, stored_size = _in_pixels(first, path, size)
    rivals = (e.source for e in others if not _agree(first, corners, e, _in_pixels(e, path, size)[0]))
    boxes = [Box(box.name, own, box.where, box.ignored) for box, own in zip(first.boxes, corners, strict=True)]
    return ImageLabel(first.source, rival=next(rivals, None), stored_size=stored_size, boxes=boxes, tags=tags)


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


def _in_pixels(entry: Entry, path: Path, size: tuple[int, int]) -> tuple[list[Corners], str | None]:
    """The corners in the upright image, and the stored size if it is wrong."""
    width, height = size
    corners = [box.corners for box in entry.boxes]
    if entry.relative:
        return [(x0 * width, y0 * height, x1 * width, y1 * height) for x0, y0, x1, y1 in corners], None
    if entry.size is None or entry.size == size or not width:
        return corners, None
    orientation = _orientation(path) if entry.size == (height, width) else 1
    if orientation >= 5:
        # The tool ignored EXIF and labelled the frame as stored. Orientations 5 to 8 swap the axes.
        corners = [(y0, x0, y1, x1) for x0, y0, x1, y1 in corners]
        if orientation in (6, 7):
            corners = [(width - x1, y0, width - x0, y1) for x0, y0, x1, y1 in corners]
        if orientation in (7, 8):
            corners = [(x0, height - y1, x1, height - y0) for x0, y0, x1, y1 in corners]
        return corners, None
    return corners, f"{entry.size[0]:g} × {entry.size[1]:g}"


def _orientation(path: Path) -> int:
    try:
        with Image.open(path) as image:
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (OSError, Image.DecompressionBombError):
        return 1
