"""Any dataset as one table of images and one of boxes."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import ExifTags, Image

from defectflow.data.formats.declared import declared_splits
from defectflow.data.formats.discovery import Labels, read_labels
from defectflow.data.formats.entry import Corners, Entry, fold
from defectflow.data.formats.paths import SPLITS, ImageIndex
from defectflow.data.listing import list_files
from defectflow.data.probe import probe_images
from defectflow.results.data import Finding
from defectflow.runtime.images import is_image

CORNERS = ["x0", "y0", "x1", "y1"]
_BOX_COLUMNS = {"image": int, "file": object, "source": object, "where": object, "name": object, "ignored": bool}
_SAME_BOX = 1.5  # pixels by which formats may round one box differently


@dataclass
class Tables:
    root: Path
    images: pd.DataFrame
    """A row for each image file: its `Probe`, its label's `source` and faults, and its `declared` split."""
    boxes: pd.DataFrame
    """`image` is the row in `images`. Corners are in pixels of the upright image."""
    thumbnails: NDArray[np.uint8]
    findings: list[Finding]
    from_roboflow: bool


def read_tables(root: Path, annotations: str | None) -> Tables:
    files = list_files(root)
    index = ImageIndex([file for file in files if is_image(file)])
    with ThreadPoolExecutor(1) as background:
        probing = background.submit(probe_images, root, index.images)
        labels = read_labels(root, files, index, annotations)
        entries = _match(labels, index)
        splits = declared_splits(root, labels, index, entries)
        probes, thumbnails = probing.result()
    images = pd.DataFrame(probes).drop(columns="thumbnail").assign(file=index.images)

    facts, boxes = [], []
    for row, (file, width, height) in enumerate(zip(images.file, images.width, images.height, strict=True)):
        fact, entry, corners = _choose(root / file, (width, height), entries.get(file, []))
        named = sorted(splits[file], key=SPLITS.index)
        facts.append({**fact, "declared": named[-1] if named else None, "also_in": ", ".join(named[:-1]) or None})
        if entry:
            placed = zip(entry.boxes, corners, strict=True)
            boxes += [(row, file, entry.source, b.where, b.name, b.ignored, *c) for b, c in placed]
    columns = ["source", "fault", "rival", "stored_size", "declared", "also_in"]
    types = _BOX_COLUMNS | dict.fromkeys(CORNERS, float)
    return Tables(
        root,
        images.join(pd.DataFrame(facts, columns=columns, dtype=object)),
        pd.DataFrame(boxes, columns=list(types)).astype(types),
        thumbnails,
        labels.findings,
        from_roboflow=any(file.lower().endswith("readme.roboflow.txt") for file in files),
    )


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


def _choose(
    path: Path, size: tuple[int, int], entries: list[Entry]
) -> tuple[dict[str, str | None], Entry | None, list[Corners]]:
    """What the labels say of one image, the entry to use, and its boxes in pixels."""
    if not entries:
        return {}, None, []
    # A text file beside an image may be a note, but a broken XML or JSON label is a label.
    if faulty := [e for e in entries if e.fault and (e.format != "txt" or all(o.fault for o in entries))]:
        return {"source": faulty[0].source, "fault": faulty[0].fault}, None, []
    first, *others = sorted((entry for entry in entries if not entry.fault), key=lambda entry: entry.relative)
    corners, stored = _in_pixels(first, path, size)
    rivals = (e.source for e in others if not _agree(first, corners, e, _in_pixels(e, path, size)[0]))
    return {"source": first.source, "stored_size": stored, "rival": next(rivals, None)}, first, corners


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
    if entry.size == (height, width) and (orientation := _orientation(path)) >= 5:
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
