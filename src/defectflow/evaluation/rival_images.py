"""Finding the image that each of another tool's detections is about.

A bare list of COCO results does not say what its image ids stand for, and tools differ. So each numbering that is in
use is tried, and the one under which the detections lie on the labelled boxes best is taken.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from defectflow.data.coco_results import CocoResults, Numbering
from defectflow.data.formats import coco
from defectflow.data.formats.documents import load_json
from defectflow.data.formats.entry import LabelError
from defectflow.data.formats.paths import ImageIndex, stem
from defectflow.data.lot import Lot
from defectflow.errors import InputError
from defectflow.evaluation.matching import lies_on_a_label

_LEAST_FIT = 0.25  # of the labelled images, the share whose best detection must lie on a box to bear a guess out


@dataclass(frozen=True)
class Placement:
    """One way to read the image ids of COCO results."""

    files: dict[str, str]
    """The lot's file for each id. An image that is not in the lot has no entry."""
    meaning: str
    """What the ids are taken for, in words."""
    categories: dict[str, str] = field(default_factory=dict)
    """The class names that come with this numbering."""
    covered: set[str] | None = None
    """The files that the tool was run on, if the numbering lists them."""
    is_guess: bool = False


def place(results: CocoResults, lot: Lot) -> tuple[Placement, dict[str, NDArray[np.intp]]]:
    """Choose how to read the image ids. Also returns each covered file's rows of `results`, highest score first."""
    rows = defaultdict(list)
    for row in np.argsort(-results.scores, kind="stable").tolist():
        rows[results.images[row]].append(row)
    files = {each.file for each in lot.files}
    best = None
    best_fit = -1
    for placement in _placements(results, lot):
        if rows and files.isdisjoint(placement.files.get(key) for key in rows):
            continue
        fit, labelled = _fit(placement, results, rows, lot)
        if fit > best_fit and not (placement.is_guess and fit < max(_LEAST_FIT * labelled, 1)):
            best = placement
            best_fit = fit
    if best is None:
        raise InputError(
            f"The images of {results.path}, such as {results.images[0]!r:.80}, cannot be found in {lot.root}. "
            "Each image_id must be an id of the lot's own COCO file, or the name of an image file. "
            "Or give a whole COCO file, with its 'images'."
        )
    by_file: dict[str, list[int]] = defaultdict(list)
    for key, own in rows.items():
        by_file[best.files.get(key, "")] += own
    covered = best.covered if best.covered is not None else _same_splits(set(by_file), lot)
    return best, {file: _ranked(by_file.get(file, []), results) for file in covered}


def _ranked(rows: list[int], results: CocoResults) -> NDArray[np.intp]:
    return np.array(rows, np.intp)[np.argsort(-results.scores[rows], kind="stable")]


def _same_splits(detected: set[str], lot: Lot) -> set[str]:
    """A list has no row for an image without detections, so it is taken to cover each split that it touches."""
    splits = {each.split for each in lot.folder if each.file in detected}
    return {each.file for each in lot.folder if each.split in splits or not splits}


def _placements(results: CocoResults, lot: Lot) -> Iterator[Placement]:
    """Every reading of the ids that is possible, the likeliest first."""
    index = ImageIndex([each.file for each in lot.folder])
    ids = set(results.images)
    if results.numbering.images:
        if unknown := ids - results.numbering.images.keys():
            raise InputError(f"{results.path} has a detection for the image id {min(unknown):.80}, but no such image.")
        files = _found(results.numbering.images, index, results.path.name, str(results.path))
        yield Placement(files, "its own list of images", covered=set(files.values()))
        return

    listed = []
    for source, numbering in _numberings(lot):
        files = _found(numbering.images, index, source)
        listed.append(Placement(files, f"the ids of {source}", numbering.categories, set(files.values())))
        if ids and ids <= numbering.images.keys():
            yield listed[-1]
    joined = {key: file for placement in listed for key, file in placement.files.items()}
    if len(listed) > 1 and len(joined) == sum(len(placement.files) for placement in listed) and ids <= joined.keys():
        yield replace(listed[0], files=joined, meaning="the ids of the lot's COCO files", covered=set(joined.values()))

    are_numbers = bool(ids) and all(key.isdecimal() for key in ids)
    spellings = _spellings(lot) if are_numbers else {}
    names = {key: spellings.get(key.lstrip("0"), key) for key in ids}
    files = _found(names, index, "", None if are_numbers else str(results.path))
    yield Placement(files, "file names", is_guess=are_numbers and len(files) < len(ids))

    readable = [each.file for each in lot.folder if each.is_readable]
    for first in (1, 0):
        files = {str(position): file for position, file in enumerate(readable, first)}
        if ids and ids <= files.keys():
            yield Placement(files, f"places in the sorted list of images, from {first}", is_guess=True)


def _spellings(lot: Lot) -> dict[str, str]:
    """Tools turn the name 000123 into the number 123."""
    stems = (stem(each.file.rpartition("/")[2]) for each in lot.folder)
    return {name.lstrip("0"): name for name in stems if name.isdecimal()}


def _numberings(lot: Lot) -> Iterator[tuple[str, Numbering]]:
    for source in sorted({each.source for each in lot.files if each.source and each.source.lower().endswith(".json")}):
        with suppress(LabelError):
            document = load_json(lot.root / source)
            if coco.recognises(document):
                yield source, Numbering.of(document)


def _found(names: Mapping[str, str], index: ImageIndex, source: str, to_blame: str | None = None) -> dict[str, str]:
    """The lot's file for each name that has one. With `to_blame`, a name that fits several is an error."""
    files = {}
    for key, name in names.items():
        found = index.named(name, source)
        if len(found) == 1:
            files[key] = found[0]
        elif found and to_blame:
            raise InputError(f"In {to_blame}, {name:.200} fits both {found[0]} and {found[1]}. Give the images' paths.")
    return files


def _fit(placement: Placement, results: CocoResults, rows: Mapping[str, list[int]], lot: Lot) -> tuple[int, int]:
    """In how many labelled images the best detection lies on a box, and how many of them have a detection."""
    boxed = {example.file: example for example in lot.examples if len(example.boxes)}
    hits = [
        lies_on_a_label(results.boxes[own[0]], boxed[placement.files[key]])
        for key, own in rows.items()
        if placement.files.get(key) in boxed
    ]
    return int(np.sum(hits)), len(hits)
