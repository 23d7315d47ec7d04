"""Finding the class that each of another tool's categories stands for."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.data.coco_results import CocoResults
from defectflow.data.examples import ONE_CLASS, Example
from defectflow.data.formats.entry import fold
from defectflow.data.lot import Lot
from defectflow.data.renaming import Renaming
from defectflow.data.verdicts import verdict_named
from defectflow.evaluation.matching import IOUS, overlaps

_LEAST_VOTES = 5  # boxes of a category, before what they lie on may overrule the lot's own category ids
_LEAST_AGREEMENT = 0.2  # the share of them that must lie on its class


def count_votes(
    results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]
) -> dict[str, Counter[str]]:
    """Count, for each category, the classes of the labelled boxes on which it has the best detection."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for example, own in zip(examples, rows, strict=True):
        on_box = overlaps(results.boxes[own], example) >= IOUS[0]
        for box in np.flatnonzero(on_box.any(0)):
            votes[results.categories[own[on_box[:, box].argmax()]]][str(example.classes[box])] += 1
    return dict(votes)


def class_names(
    results: CocoResults,
    lots_own: Mapping[str, str],
    votes: Mapping[str, Counter[str]],
    lot: Lot,
    renaming: Renaming,
) -> tuple[dict[str, str | None], list[str]]:
    """Return the lot's class for each category, or None if it is ignored, and notes on what was inferred."""
    labelled = {name for example in lot.examples for name in example.classes.tolist()}
    spelling = {fold(name): name for name in (*lot.good_classes, *labelled)}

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
    if is_borrowed and _is_refuted(names, votes):
        names = {category: name and f"category {category}" for category, name in names.items()}
    elif is_borrowed or not categories:
        return names, []
    unnamed = labelled.difference(names.values())
    defects = [category for category, name in names.items() if name and name not in lot.good_classes]
    labelled_defects = labelled.difference(lot.good_classes)
    if labelled_defects <= unnamed and (not votes or (len(defects) == 1 and len(labelled_defects) > 1)):
        note = "It does not name the lot's classes, so both are scored as if there were one class of defect."
        return {category: ONE_CLASS if category in defects else None for category in categories}, [note]
    foreign = [category for category in votes if names[category] not in (None, *spelling.values())]
    likeliest = {category: votes[category].most_common(1)[0][0] for category in foreign}
    inferred = {category: name for category, name in likeliest.items() if name in unnamed}
    listed = ", ".join(f"{stated.get(category, category)} as {name}" for category, name in sorted(inferred.items()))
    note = f"These of its categories were taken for the class that they lie on most often, which favours it: {listed}."
    return names | inferred, [note] if inferred else []


def _is_refuted(names: Mapping[str, str | None], votes: Mapping[str, Counter[str]]) -> bool:
    """Whether the boxes contradict these names: those of one category, or most of them all."""
    agreeing = np.array([own[names[category] or ""] for category, own in votes.items()])
    totals = np.array([own.total() for own in votes.values()])
    in_one = (totals >= _LEAST_VOTES) & (agreeing < _LEAST_AGREEMENT * totals)
    return bool(in_one.any() or (totals.sum() >= 2 * _LEAST_VOTES and agreeing.sum() < totals.sum() / 2))
