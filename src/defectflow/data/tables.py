"""Any dataset as tables of images, boxes and tags."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from defectflow.data.formats.annotations import Annotations, Unread, read_annotations
from defectflow.data.formats.entry import Box
from defectflow.data.formats.matching import ImageLabel, choose_label
from defectflow.data.formats.paths import SPLITS
from defectflow.data.formats.pictures import sort_pictures
from defectflow.data.listing import list_files
from defectflow.data.probe import Probe, probe_images
from defectflow.data.schemas import BOXES, CORNERS, IMAGES, TAGS, Row, Stage
from defectflow.data.splits.copies import seek_copies
from defectflow.results.data import Finding


@dataclass
class Tables:
    """A dataset while it is being validated. `schemas` declares the columns of its tables."""

    root: Path
    images: pd.DataFrame
    boxes: pd.DataFrame
    tags: pd.DataFrame
    copies: Future[list[set[str]]]
    """The digests of each set of images that show one picture. They are sought while the labels are read."""
    findings: list[Finding]
    unread: Unread
    from_roboflow: bool
    dropped: pd.DataFrame = field(default_factory=lambda: BOXES.build([]))
    """The rows that screening has taken out of `boxes` as unusable."""
    as_written: "Tables | None" = None
    """The tables before `data.classes` was applied. The ledger keeps these labels, which no setting changes."""

    def check(self, stage: Stage) -> None:
        """Raise SchemaError unless the tables are as declared for the end of `stage`."""
        IMAGES.check(self.images, stage)
        BOXES.check(self.boxes, stage)
        TAGS.check(self.tags, stage)


def read_tables(root: Path, annotations: str | None) -> Tables:
    """Read a dataset's images and labels as they are. `annotations` is the setting `data.annotations`."""
    files = list_files(root)
    pictures = sort_pictures(root, files)
    probes, thumbnails = probe_images(root, pictures.photos)
    copies = seek_copies({probe.digest: own for probe, own in zip(probes, thumbnails, strict=True) if not probe.damage})
    del thumbnails  # 4 KB an image
    said = read_annotations(root, pictures, annotations)

    images = []
    boxes = []
    tags: list[Row] = []
    for row, (file, probe) in enumerate(zip(pictures.photos, probes, strict=True)):
        label = choose_label(probe, said.entries.get(file, []))
        images.append(_image_row(file, probe, label, said))
        boxes += [_box_row(row, file, label.source, box) for box in label.boxes]
        tags += [{"image": row, "file": file, "source": label.source, "name": tag} for tag in label.tags]
    return Tables(
        root,
        IMAGES.build(images),
        BOXES.build(boxes),
        TAGS.build(tags),
        copies,
        said.findings,
        said.unread,
        from_roboflow=any(file.lower().endswith("readme.roboflow.txt") for file in files),
    )


def tags_by_image(tags: pd.DataFrame) -> dict[int, list[str]]:
    """Sort the names in a table of tags by their image's row."""
    names: dict[int, list[str]] = {}
    for row, name in sorted(zip(tags.image, tags["name"], strict=True)):
        names.setdefault(row, []).append(name)
    return names


def _image_row(file: str, probe: Probe, label: ImageLabel, said: Annotations) -> Row:
    splits = sorted(said.splits[file], key=SPLITS.index)
    stated_width, stated_height = label.stated_size or (-1, -1)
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
        "stated_width": stated_width,
        "stated_height": stated_height,
        "maybe_unturned": label.maybe_unturned,
        "declared": splits[-1] if splits else None,
        "also_in": ", ".join(splits[:-1]) or None,
        "role": said.reviews.roles.get(file),
        "awaits_review": file in said.reviews.waiting,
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
