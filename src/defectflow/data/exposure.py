"""What a model has seen, so that a later test can leave it out whatever the splits say by then."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow.data.copies import find_copies
from defectflow.data.dataset import Dataset
from defectflow.data.parts import Part
from defectflow.data.probe import probe_images

EXPOSURE_FILE = "exposure.npz"
_KEYS = ("digest", "part", "original")


def save_exposure(dataset: Dataset, path: Path) -> None:
    """Record the training images, and the validation images, which chose the weights and the threshold."""
    seen = [*dataset.split("train"), *dataset.split("val")]
    keys = {key: [getattr(part, key) or "" for part in seen] for key in _KEYS}
    np.savez(path, thumbnails=_thumbnails(seen), **keys)  # type: ignore[arg-type]


def unseen_test_parts(dataset: Dataset, exposure: Path) -> list[Part]:
    """The test images that are in no group with an image of `exposure`, even one that has since been deleted."""
    with np.load(exposure) as stored:
        seen = {(key, value) for key in _KEYS for value in stored[key].tolist() if value}
        gone = stored["thumbnails"][~np.isin(stored["digest"], [part.digest for part in dataset.parts])]
    tainted = {part.group for part in dataset.parts if any((key, getattr(part, key)) in seen for key in _KEYS)}
    test = dataset.split("test")
    if len(gone):
        for members in find_copies(np.concatenate([_thumbnails(test), gone])):
            if max(members) >= len(test):
                tainted.update(test[row].group for row in members if row < len(test))
    return [part for part in test if part.group not in tainted]


def _thumbnails(parts: Sequence[Part]) -> NDArray[np.uint8]:
    return probe_images(parts[0].root, [part.file for part in parts])[1]
