"""Any dataset as one table of images and one of boxes."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import ExifTags, Image

from defectflow.data.formats.declared import declared_splits
from defectflow.data.formats.discovery import Labels, read_labels
from defectflow.data.formats.entry import Box, Corners, Entry, fold
from defectflow.data.formats.paths import SPLITS, ImageIndex
from defectflow.data.listing import list_files
from defectflow.data.probe import Probe, probe_images
from defectflow.data.schemas import BOXES, CORNERS, IMAGES, Row, Stage
from defectflow.results.data import Finding
from defectflow.runtime.images import is_image

_SAME_BOX = 1.5  # pixels by which formats may round one box differently


@dataclass
class Tables:
    """A dataset while it is being validated. `schemas` declares the columns of its two tables."""

    root: Path
    images: pd.DataFrame
    boxes: pd.DataFrame
    thumbnails: NDArray[np.uint8]
    """One for each row of `images`."""
    findings: list[Finding]
    from_roboflow: bool

    def check(self, stage: Stage) -> None:
        """Raise SchemaError unless both tables are as declared for the end of `stage`."""
        IMAGES.check(self.images, stage)
        BOXES.check(self.boxes, stage)


@dataclass(frozen=True)
class _Label:
    """What the label files say of one image. The text fields are the columns of the same names."""

    source: str | None = None
    fault: str | None = None
    rival: str | None = None
    stored_size: str | None = None
    boxes: Sequence[Box] = ()
    """In pixels of the upright image."""


def read_tables(root: Path, annotations: str | None) -> Tables:
    """Read a dataset's images and labels as they are. `annotations` is the setting `data.annotations`."""
    files = list_files(root)
    index = ImageIndex([file for file in files if is_image(file)])
    with ThreadPoolExecutor(1) as background:
        probing = background.submit(probe_images, root, index.images)
        labels = read_labels(root, files, index, annotations)
        entries = _match(labels, index)
        splits = declared_splits(root, labels, index, entries)
        probes, thumbnails = probing.result()

    images = []
    boxes = []
    for row, (file, probe) in enumerate(zip(index.images, probes, strict=True)):
        label = _choose(root / file, (probe.width, probe.height), entries.get(file, []))
        images.append(_image_row(file, probe, label, sorted(splits[file], key=SPLITS.index)))
        boxes += [_box_row(row, file, label.source, box) for box in label.boxes]
    return Tables(
        root,
        IMAGES.build(images),
        BOXES.build(boxes),
        thumbnails,
        labels.findings,
        from_roboflow=any(file.lower().endswith("readme.roboflow.txt") for file in files),
    )


def _image_row(file: str, probe: Probe, label: _Label, splits: list[str]) -> Row:
    return {
        "file": file,
        "width": probe.width,
        "height": probe.height,
        "bits": probe.bits,
        "digest": probe.digest,
        "damage": probe.damage,
        "source": label.source,
        "fault": label.fault,
        "rival": label.rival,
        "stored_size": label.stored_size,
        "declared": splits[-1] if splits else None,
        "also_in": ", ".join(splits[:-1]) or None,
    }


def _box_row(image: int, file: str, source: str | None, box: Box) -> Row:
    corners = dict(zip(CORNERS, box.corners, strict=True))
    return {
        "image": image,
        "file": file,
        "source": source,
        "where": box.where,
        "name": box.name,
        "ignored": box.ignored,
        **corners,
    }


def _match(labels: Labels, index: ImageIndex) -> dict[str, list[Entry]]:
    """The entries of each image. A label file's own name counts for more than the name written inside it."""
    matched: dict[str, list[Entry]] = defaultdict(list)
    by_name = [(entry, index.beside(entry.source, entry.image) if entry.sidecar else []) for entry in labels.entries]
    covered = {(images[0], entry.format) for entry, images in by_name if images}
    for entry, images in by_name:
        if not images and entry.image:
            images = [i for i in index.named(entry.image, entry.source) if (i, entry.format) not in covered]
        if len(images) == 1:
            matched[images[0]].append(entry)
        elif images:
            message = f"Its label fits both {images[0]} and {images[1]}. Rename one, or give their paths."
            labels.findings.append(Finding("ambiguous-image", "error", entry.source, message))
        else:
            labels.lost_image(entry.source, None if entry.sidecar else entry.image)
    return matched


def _choose(path: Path, size: tuple[int, int], entries: list[Entry]) -> _Label:
    """Choose among the entries of one image, and note any that disagrees."""
    if not entries:
        return _Label()
    # A text file beside an image may be a note, but a broken XML or JSON label is a label.
    faulty = [e for e in entries if e.fault and (e.format != "txt" or all(o.fault for o in entries))]
    if faulty:
        return _Label(faulty[0].source, faulty[0].fault)
    first, *others = sorted((entry for entry in entries if not entry.fault), key=lambda entry: entry.relative)
    corners, stored_size = _in_pixels(first, path, size)
    rivals = (e.source for e in others if not _agree(first, corners, e, _in_pixels(e, path, size)[0]))
    boxes = [Box(box.name, own, box.where, box.ignored) for box, own in zip(first.boxes, corners, strict=True)]
    return _Label(first.source, rival=next(rivals, None), stored_size=stored_size, boxes=boxes)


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
