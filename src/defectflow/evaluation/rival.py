"""Another tool's COCO results as predictions, so that the code which scores a model can score them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from defectflow.data.coco_results import CocoResults
from defectflow.data.examples import ONE_CLASS, Example
from defectflow.data.lot import Lot
from defectflow.data.renaming import Renaming
from defectflow.evaluation.matching import lies_on_a_label
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.rival_boxes import require_coco_boxes
from defectflow.evaluation.rival_classes import class_names, count_votes
from defectflow.evaluation.rival_images import Placement, place
from defectflow.evaluation.specification import is_rejectable
from defectflow.runtime import Card, Detections
from defectflow.runtime.rules import Rules
from defectflow.runtime.verdict import judge

_BY_CHANCE = 0.2  # the share of a tool's boxes that may agree with the labels although its file is misread


@dataclass(frozen=True)
class ToolPredictions:
    """A tool's predictions on the examples that it was run on, and how its file was understood."""

    predictions: Predictions
    notes: list[str]
    doubts: list[str]
    """What may make the tool seem worse than it is."""


def tool_predictions(results: CocoResults, lot: Lot, rules: Rules, renaming: Renaming) -> ToolPredictions:
    """Judge a tool's detections by the sizes, region and required classes of `rules`, at a threshold of 0.5 for now."""
    placement, by_file = place(results, lot)
    for copy in lot.files:  # the tool may have been given the copy alone
        if copy.twin and copy.file in by_file and not len(by_file.get(copy.twin, ())):
            by_file[copy.twin] = by_file[copy.file]
    examples = [example for example in lot.examples if example.file in by_file]
    rows = [by_file[example.file] for example in examples]
    require_coco_boxes(results, examples, rows)

    votes = count_votes(results, examples, rows)
    names, naming = class_names(results, placement.categories, votes, lot, renaming)
    classes = tuple(sorted({name for name in names.values() if name}))
    required = tuple(name for name in rules.required if name in classes)
    card = Card(
        classes or (ONE_CLASS,),
        input_size=1,
        good_classes=lot.good_classes,
        class_agnostic=classes == (ONE_CLASS,),
        rules=replace(rules, thresholds={}, required=required, review_share=0),
    )
    called = np.array([names[category] or "" for category in results.categories], str)
    inspections = []
    for example, own in zip(examples, rows, strict=True):
        own = _capped(own[called[own] != ""], called, card.max_per_class)
        found = Detections(results.boxes[own], results.scores[own], called[own])
        inspections.append(judge(found, card, (example.width, example.height), min_score=0))

    notes = [f"Its image ids were read as {placement.meaning}.", *naming]
    if silent := sum(not len(own) for own in rows):
        notes.append(f"It has no detection on {silent} of {len(rows)} images.")
    if rules.can_excuse or required:
        notes.append("The model's sizes, region and required classes apply to its detections, as far as they can.")
    doubts = _doubts_of_rules(rules, card) + _doubts_of_boxes(results, examples, rows)
    if not results.numbering.images:
        defective = np.array([is_rejectable(example, rules, lot.good_classes) for example in examples], bool)
        passed = [not len(own) and each.verdict == "OK" for own, each in zip(rows, inspections, strict=True)]
        doubts += _doubts_of_coverage(results, placement, int((defective & np.array(passed, bool)).sum()))
    return ToolPredictions(Predictions(card, [example.file for example in examples], inspections), notes, doubts)


def _doubts_of_rules(rules: Rules, card: Card) -> list[str]:
    doubts = []
    if card.class_agnostic and rules.min_size and ONE_CLASS not in rules.min_size:
        names = ", ".join(rules.min_size)
        doubts.append(f"The other does not tell {names} from other defects, so no size excuses its detections.")
    if unseen := sorted(set(rules.required).difference(card.classes)):
        doubts.append(f"The other never reports {', '.join(unseen)}, so it cannot stop a part for lacking that.")
    return doubts


def _doubts_of_boxes(results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]) -> list[str]:
    pairs = zip(examples, rows, strict=True)
    hits = [
        lies_on_a_label(results.boxes[own[0]], example) for example, own in pairs if len(own) and len(example.boxes)
    ]
    if sum(hits) >= _BY_CHANCE * len(hits):
        return []
    return [
        f"The other's best detection lies on a labelled box in only {sum(hits)} of {len(hits)} images. "
        "Check its image ids and the form of its boxes."
    ]


def _doubts_of_coverage(results: CocoResults, placement: Placement, unlisted: int) -> list[str]:
    """A bare list cannot tell an image that the tool passed from one that it never saw."""
    if not unlisted:
        return []
    doubts = [
        f"The other's file has no row for {unlisted} of the defective images, which count as passed. If it was not "
        "run on them, give a whole COCO file whose 'images' are those that it saw."
    ]
    if strays := sorted(set(results.images).difference(placement.files)):
        doubts.append(f"The lot lacks {len(strays)} of the images in that file, such as {strays[0]:.80}.")
    return doubts


def _capped(rows: NDArray[np.intp], classes: NDArray[np.str_], most: int) -> NDArray[np.intp]:
    """The first `most` rows of each class, as COCO's scoring takes them."""
    kept = np.ones(len(rows), bool)
    for name in np.unique(classes[rows]) if len(rows) > most else ():
        kept[np.flatnonzero(classes[rows] == name)[most:]] = False
    return rows[kept]
