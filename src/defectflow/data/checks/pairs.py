"""Finding each image of a new dataset version in the ledger, so that its labels can be compared."""

import hashlib
import itertools
from typing import Any, NamedTuple

import pandas as pd

from defectflow.data.formats.paths import stem
from defectflow.data.splits.ledger import Ledger

ROUNDING = 2
"""Pixels by which the stored corners of one box may differ between two formats."""

Boxes = dict[str, list[list[int]]]
"""For each class, rows of x0, y0, x1, y1."""

_NOWHERE = [-9, -9, -8, -8]  # for a box whose place is not known: it matches no real one
_OFFSETS = sorted(itertools.product(range(-ROUNDING, ROUNDING + 1), repeat=4), key=lambda row: sum(map(abs, row)))


class Labelling(NamedTuple):
    """The label of one image in one dataset version."""

    row: int
    """In that dataset version's ledger."""
    file: str
    digest: str
    used: bool
    source: str | None
    boxes: Boxes
    tags: list[str]
    """The defect classes of an NG image without a defect box."""
    defective: bool


class Pair(NamedTuple):
    """The labels of one image in two dataset versions."""

    before: Labelling
    """With its boxes in pixels of the image as it is now."""
    after: Labelling


def pair_images(before: Ledger, images: pd.DataFrame) -> list[Pair]:
    """Pair `images`, rows of the new ledger, with their records in `before`. New images have none.

    An image is known by its pixels. One that was encoded anew is known by its path, whatever the suffix.
    """
    present = set(images.digest)
    known: dict[tuple[str | None, str | None], Any] = {}
    for old in before.rows.sort_values("used", ascending=False, kind="stable").itertuples():
        digest = str(old.digest)
        path = stem(str(old.file))
        known.setdefault((digest, path), old)
        known.setdefault((digest, None) if digest in present else (None, path), old)
    pairs = []
    for new in images.itertuples():
        digest = str(new.digest)
        path = stem(str(new.file))
        record = known.get((digest, path)) or known.get((digest, None)) or known.get((None, path))
        if record:
            pairs.append(Pair(_labelling(record, _boxes_before(record, new)), _labelling(new, new.boxes)))
    return pairs


def _labelling(record: Any, boxes: Any) -> Labelling:
    source = record.source if isinstance(record.source, str) else None
    used = bool(record.used)
    return Labelling(record.Index, record.file, record.digest, used, source, boxes, record.tags, record.defective)


def _boxes_before(old: Any, new: Any) -> Boxes:
    if old.size == new.size:
        return dict(old.boxes)
    if not isinstance(old.size, list):
        return _from_digests(old.boxes, new.boxes)
    scale = [now / was for now, was in zip(new.size, old.size, strict=True)] * 2
    return {
        name: [[round(value * factor) for value, factor in zip(box, scale, strict=True)] for box in boxes]
        for name, boxes in old.boxes.items()
    }


def _from_digests(digests: dict[str, list[str]], nearby: Boxes) -> Boxes:
    """Recover the boxes that format 1 stored as digests, as far as they lie where a box of any class is now."""
    wanted = set(itertools.chain(*digests.values()))
    found: dict[str, list[int]] = {}
    unexplained = list(itertools.chain(*nearby.values()))
    for offset in _OFFSETS:
        if not unexplained or len(found) == len(wanted):
            break
        for box in list(unexplained):
            corners = [value + shift for value, shift in zip(box, offset, strict=True)]
            digest = hashlib.sha256(str(corners).encode()).hexdigest()[:8]
            if digest in wanted:
                found[digest] = corners
                unexplained.remove(box)
    return {name: [found.get(digest, _NOWHERE) for digest in own] for name, own in digests.items()}
