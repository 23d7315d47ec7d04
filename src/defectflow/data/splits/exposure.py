"""What a model has seen, so that a later test can leave it out whatever the splits say by then."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.probe import probe_images
from defectflow.data.splits.copies import find_copies
from defectflow.data.splits.groups import part_key
from defectflow.data.splits.likeness import Thumbnail

_KEYS = ("digest", "part", "original")


def seen_examples(dataset: Dataset) -> list[Example]:
    """Return the training images, and the validation images, which chose the weights and the threshold."""
    return [*dataset.split("train"), *dataset.split("val")]


def unseen_test_examples(
    dataset: Dataset, seen: Sequence[Example], gone: Iterable[Thumbnail], group_by: str | None
) -> list[Example]:
    """Return the test images that are in no group with an image of `seen`.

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
    test = [example for example in dataset.split("test") if example.group not in tainted]
    deleted = list(gone)
    if test and deleted:
        own = thumbnails_of(test)
        for members in find_copies([*(own[example.digest] for example in test), *deleted]):
            if max(members) >= len(test):
                tainted.update(test[row].group for row in members if row < len(test))
    return [example for example in test if example.group not in tainted]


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
