"""What a model has seen, so that a later test can leave it out whatever the splits say by then."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.probe import probe_images
from defectflow.data.splits.copies import find_copies
from defectflow.data.splits.groups import part_key
from defectflow.data.splits.likeness import Thumbnail

_KEYS = ("digest", "part", "original")


@dataclass(frozen=True)
class SeenImage:
    """What identifies an image that a model has seen, and other images of the same part. See `Example`."""

    file: str
    digest: str
    part: str | None
    original: str | None
    trained_on: bool
    """False for a validation image."""


def seen_examples(dataset: Dataset) -> list[Example]:
    """Return the training images, and the validation images, which chose the weights and the threshold."""
    return [*dataset.split("train"), *dataset.split("val")]


def seen_images(dataset: Dataset) -> list[SeenImage]:
    """Return the record of `seen_examples`."""
    return [
        SeenImage(each.file, each.digest, each.part, each.original, trained_on=each.split == "train")
        for each in seen_examples(dataset)
    ]


def unseen_examples(
    dataset: Dataset, split: str, seen: Sequence[SeenImage], gone: Iterable[Thumbnail], group_by: str | None
) -> list[Example]:
    """Return the images of a split that are in no group with an image of `seen`.

    `gone` shows those of `seen` that the dataset no longer holds. `group_by` may be newer than `seen`.
    """
    known = {(key, getattr(example, key)) for example in seen for key in _KEYS}
    if group_by:
        pattern = re.compile(group_by)
        known |= {("part", part_key(example.file, pattern)) for example in seen}
    known = {(key, value) for key, value in known if value}
    tainted = {
        example.group for example in dataset.examples if any((key, getattr(example, key)) in known for key in _KEYS)
    }
    kept = [example for example in dataset.split(split) if example.group not in tainted]
    deleted = list(gone)
    if kept and deleted:
        own = thumbnails_of(kept)
        for members in find_copies([*(own[example.digest] for example in kept), *deleted]):
            if max(members) >= len(kept):
                tainted.update(kept[row].group for row in members if row < len(kept))
    return [example for example in kept if example.group not in tainted]


def thumbnails_of(examples: Sequence[Example]) -> dict[str, Thumbnail]:
    """Return the thumbnails of one or more images of one dataset, by digest."""
    thumbnails = probe_images(examples[0].root, [example.file for example in examples])[1]
    return {example.digest: thumbnail for example, thumbnail in zip(examples, thumbnails, strict=True)}


def save_thumbnails(thumbnails: Mapping[str, Thumbnail], path: Path) -> None:
    """Write thumbnails, with their digests, to an .npz file."""
    np.savez_compressed(path, digest=list(thumbnails), thumbnails=np.stack(list(thumbnails.values())))


def load_thumbnails(path: Path, digests: set[str]) -> dict[str, Thumbnail]:
    """Read those of `digests` that are in a file from `save_thumbnails`, or in a version's exposure.npz."""
    with np.load(path) as stored:
        rows = zip(stored["digest"].tolist(), stored["thumbnails"], strict=True)
        return {digest: thumbnail.copy() for digest, thumbnail in rows if digest in digests}
