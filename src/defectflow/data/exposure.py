"""What a model has seen, so that a later test can leave it out whatever the splits say by then."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from defectflow.data.copies import find_copies
from defectflow.data.dataset import Dataset
from defectflow.data.groups import part_key
from defectflow.data.likeness import Thumbnail
from defectflow.data.parts import Part
from defectflow.data.probe import probe_images

_KEYS = ("digest", "part", "original")


def seen_parts(dataset: Dataset) -> list[Part]:
    """Return the training images, and the validation images, which chose the weights and the threshold."""
    return [*dataset.split("train"), *dataset.split("val")]


def unseen_test_parts(
    dataset: Dataset, seen: Sequence[Part], gone: Iterable[Thumbnail], group_by: str | None
) -> list[Part]:
    """Return the test images that are in no group with an image of `seen`.

    `gone` shows those of `seen` that the dataset no longer holds. `group_by` may be newer than `seen`.
    """
    known = {(key, value) for part in seen for key in _KEYS if (value := getattr(part, key))}
    if group_by:
        pattern = re.compile(group_by)
        known |= {("part", name) for part in seen if (name := part_key(part.file, pattern))}
    tainted = {part.group for part in dataset.parts if any((key, getattr(part, key)) in known for key in _KEYS)}
    test = [part for part in dataset.split("test") if part.group not in tainted]
    deleted = list(gone)
    if test and deleted:
        own = thumbnails_of(test)
        for members in find_copies([*(own[part.digest] for part in test), *deleted]):
            if max(members) >= len(test):
                tainted.update(test[row].group for row in members if row < len(test))
    return [part for part in test if part.group not in tainted]


def thumbnails_of(parts: Sequence[Part]) -> dict[str, Thumbnail]:
    """Return the thumbnails of one or more images of one dataset, by digest."""
    thumbnails = probe_images(parts[0].root, [part.file for part in parts])[1]
    return {part.digest: thumbnail for part, thumbnail in zip(parts, thumbnails, strict=True)}


def save_thumbnails(thumbnails: Mapping[str, Thumbnail], path: Path) -> None:
    np.savez_compressed(path, digest=list(thumbnails), thumbnails=np.stack(list(thumbnails.values())))


def load_thumbnails(path: Path, digests: set[str]) -> dict[str, Thumbnail]:
    """Read those of `digests` that are in a file from `save_thumbnails`, or in a version's exposure.npz."""
    with np.load(path) as stored:
        rows = zip(stored["digest"].tolist(), stored["thumbnails"], strict=True)
        return {digest: thumbnail.copy() for digest, thumbnail in rows if digest in digests}
