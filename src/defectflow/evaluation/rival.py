"""Another tool's COCO results as predictions, so that the code which scores a model can score them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from defectflow.data.coco_results import CocoResults
from defectflow.data.examples import ONE_CLASS, Example
from defectflow.data.formats.entry import fold
from defectflow.data.lot import Lot
from defectflow.data.renaming import Renaming
from defectflow.data.verdicts import verdict_named
from defectflow.errors import InputError
from defectflow.evaluation.matching import IOUS, overlaps
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.rival_images import place
from defectflow.runtime import Card, Detections
from defectflow.runtime.rules import Rules
from defectflow.runtime.verdict import judge

_LEAST_VOTES = 10  # boxes, before what the detections lie on may overrule the lot's own category ids
_OVERHANG = 1.1  # of the image's size. A tool that does not clip its boxes stays within it


@dataclass(frozen=True)
class ToolPredictions:
    """A tool's predictions on the examples that it was run on, and how its file was understood."""

    predictions: Predictions
    notes: list[str]


def tool_predictions(results: CocoResults, lot: Lot, rules: Rules, renaming: Renaming) -> ToolPredictions:
    """Judge a tool's detections by the sizes and the region of `rules`, at a threshold of 0.5 for now."""
    placement, by_file = place(results, lot)
    for copy in lot.files:  # the tool may have been given the copy alone
        if copy.twin and copy.file in by_file and not len(by_file.get(copy.twin, ())):
            by_file[copy.twin] = by_file[copy.file]
    examples = [example for example in lot.examples if example.file in by_file]
    rows = [by_file[example.file] for example in examples]
    _require_coco_boxes(results, examples, rows)

    votes = _votes(results, examples, rows)
    labelled = {name for example in lot.examples for name in example.classes.tolist()}
    names, naming = _class_names(results, placement.categories, votes, labelled, renaming)
    classes = tuple(sorted({name for name in names.values() if name}))
    card = Card(
        classes or (ONE_CLASS,),
        input_size=1,
        good_classes=lot.good_classes,
        class_agnostic=classes == (ONE_CLASS,),
        rules=replace(rules, thresholds={}, required=(), review_share=0),
    )
    called = np.array([names[category] or "" for category in results.categories], str)
    inspections = []
    for example, own in zip(examples, rows, strict=True):
        own = _capped(own[called[own] != ""], called, card.max_per_class)
        found = Detections(results.boxes[own], results.scores[own], called[own])
        inspections.append(judge(found, card, (example.width, example.height), min_score=0))

    notes = [f"Its image ids were read as {placement.meaning}.", *naming]
    if silent := sum(not len(own) for own in rows):
        notes.append(f"It has no detection on {silent} of {len(rows)} images, which count as its verdict OK.")
    if labelled and any(map(len, rows)) and not votes:
        notes.append("None of its detections lies on a labelled box. Check its image ids and the form of its boxes.")
    return ToolPredictions(Predictions(card, [example.file for example in examples], inspections), notes)


def _capped(rows: NDArray[np.intp], classes: NDArray[np.str_], most: int) -> NDArray[np.intp]:
    """The first `most` rows of each class, as COCO's scoring takes them."""
    kept = np.ones(len(rows), bool)
    for name in np.unique(classes[rows]) if len(rows) > most else ():
        kept[np.flatnonzero(classes[rows] == name)[most:]] = False
    return rows[kept]


def _require_coco_boxes(results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]) -> None:
    """Boxes in another form would all miss, and the tool would seem worse than it is."""
    if not any(map(len, rows)):
        return
    boxes = results.boxes[np.concatenate(rows)]
    sizes = np.repeat([(example.width, example.height) for example in examples], list(map(len, rows)), axis=0)
    overhanging = (boxes[:, 2:] > _OVERHANG * sizes).any(1).mean() > 0.1
    if boxes.max() <= 2:
        cause = "are fractions of the image"
    elif overhanging and (boxes[:, 2:] >= 2 * boxes[:, :2]).all():
        cause = "seem to be two corners"
    elif overhanging:
        cause = "reach far outside the images, so they may be from resized ones"
    else:
        return
    raise InputError(f"The boxes of {results.path} {cause}. COCO's are [x, y, width, height] in the image's pixels.")


def _votes(
    results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]
) -> dict[str, Counter[str]]:
    """For each of the tool's categories, the classes of the labelled boxes on which it has the best detection."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for example, own in zip(examples, rows, strict=True):
        on_box = overlaps(results.boxes[own], example) >= IOUS[0]
        for box in np.flatnonzero(on_box.any(0)):
            votes[results.categories[own[on_box[:, box].argmax()]]][str(example.classes[box])] += 1
    return dict(votes)


def _class_names(
    results: CocoResults,
    lots_own: Mapping[str, str],
    votes: Mapping[str, Counter[str]],
    labelled: set[str],
    renaming: Renaming,
) -> tuple[dict[str, str | None], list[str]]:
    """The lot's class for each of the tool's categories, or None if it is ignored; and notes on what was inferred."""
    spelling = {fold(name): name for name in labelled}

    def respelt(name: str) -> str | None:
        renamed = renaming.of_model(name)
        if renamed and fold(renamed) in spelling:
            return spelling[fold(renamed)]
        return None if verdict_named(name) == "OK" else renamed  # a tool may box a part to say that it is good

    categories = sorted(set(results.categories), key=lambda category: (len(category), category))
    stated = {category: category for category in categories if not category.isdecimal()} | results.numbering.categories
    is_borrowed = not stated and lots_own.keys() >= set(categories)
    given = lots_own if is_borrowed else stated
    names = {category: respelt(given.get(category, f"category {category}")) for category in categories}
    agreeing = sum(own[names[category] or ""] for category, own in votes.items())
    total = sum(own.total() for own in votes.values())
    is_refuted = is_borrowed and total >= _LEAST_VOTES and agreeing < total / 2
    if not categories or (not is_refuted and (is_borrowed or labelled.intersection(names.values()))):
        return names, []
    if not votes or (len(categories) == 1 and len(labelled) > 1):
        note = "It does not name the lot's classes, so both are scored as if there were one class of defect."
        return {category: name and ONE_CLASS for category, name in names.items()}, [note]
    unplaced = {category: f"category {category}" if is_refuted and name else name for category, name in names.items()}
    inferred = {category: votes[category].most_common(1)[0][0] for category in votes if names[category]}
    listed = ", ".join(f"{stated.get(category, category)} as {name}" for category, name in sorted(inferred.items()))
    note = f"Each of its categories was taken for the class that it lies on most often, which favours it: {listed}."
    return unplaced | inferred, [note]
