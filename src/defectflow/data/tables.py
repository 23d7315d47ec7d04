"""Any dataset as one table of images and one of boxes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectflow.data.formats.declared import declared_splits
from defectflow.data.formats.discovery import read_labels
from defectflow.data.formats.entry import Box
from defectflow.data.formats.matching import ImageLabel, choose_label, match_entries
from defectflow.data.formats.paths import SPLITS, ImageIndex
from defectflow.data.listing import list_files
from defectflow.data.probe import Probe, probe_images
from defectflow.data.schemas import BOXES, CORNERS, IMAGES, Row, Stage
from defectflow.results.data import Finding
from defectflow.runtime.images import is_image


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


def read_tables(root: Path, annotations: str | None) -> Tables:
    """Read a dataset's images and labels as they are. `annotations` is the setting `data.annotations`."""
    files = list_files(root)
    index = ImageIndex([file for file in files if is_image(file)])
    with ThreadPoolExecutor(1) as background:
        probing = background.submit(probe_images, root, index.images)
        labels = read_labels(root, files, index, annotations)
        entries = match_entries(labels, index)
        splits = declared_splits(root, labels, index, entries)
        probes, thumbnails = probing.result()

    images = []
    boxes = []
    for row, (file, probe) in enumerate(zip(index.images, probes, strict=True)):
        label = choose_label(root / file, (probe.width, probe.height), entries.get(file, []))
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


def _image_row(file: str, probe: Probe, label: ImageLabel, splits: list[str]) -> Row:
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
