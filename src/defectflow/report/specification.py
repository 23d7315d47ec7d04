"""A model's rules in words and in a picture, with what they excused."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from defectflow.data.examples import Example
from defectflow.evaluation.predictions import ScoredModel
from defectflow.evaluation.specification import excused_labels
from defectflow.report.pictures import Painter, Picture
from defectflow.runtime import Card
from defectflow.runtime.verdict import rulings

_SIDE = 640


@dataclass(frozen=True)
class Specification:
    """What a page says of the rules."""

    statements: list[str]
    region: Picture | None
    labels: Counter[tuple[str, str]]
    """Labelled defects by class and by the rule that excuses them, which is "" for those that count."""
    detections: Counter[tuple[str, str]]
    """Listed detections of defects, in the same way."""
    within: int
    """The images that are good parts only because all their defects are excused."""

    @property
    def classes(self) -> list[str]:
        return sorted({name for name, _ in (*self.labels, *self.detections)})


def specification(examples: Sequence[Example], model: ScoredModel, painter: Painter) -> Specification | None:
    """Describe a model's rules and their effect on some examples. None if it has no rules."""
    card = model.card
    if not card.rules:
        return None
    labels: Counter[tuple[str, str]] = Counter()
    detections: Counter[tuple[str, str]] = Counter()
    for example, inspection in zip(examples, model.predictions.inspections, strict=True):
        excuses = excused_labels(example, model.evidence.rules, card.good_classes).tolist()
        labels.update(zip(example.classes.tolist(), excuses, strict=True))
        found = painter.listed(example, inspection.detections)
        rules = [ruling.rule or "" for ruling in rulings(found, card, (example.width, example.height))]
        detections.update(zip(found.classes.tolist(), rules, strict=True))
    for counts in (labels, detections):
        for key in [key for key in counts if key[0] in card.good_classes]:
            del counts[key]
    labelled = np.array([example.is_defective(card.good_classes) for example in examples])
    within = int((labelled & ~model.evidence.defective).sum())
    return Specification(_statements(card), _region(examples, model, painter), labels, detections, within)


def _statements(card: Card) -> list[str]:
    rules = card.rules
    unit = "mm" if rules.mm_per_pixel else "pixels"
    statements = [f"A pixel is {rules.mm_per_pixel:g} mm."] if rules.mm_per_pixel else []
    statements += [
        f"The class {name} counts from a length of {size:g} {unit}." for name, size in rules.min_size.items()
    ]
    if rules.region:
        statements.append("A defect counts only if it touches the region, which is outlined in yellow.")
    if rules.can_excuse and card.box_allowance:
        statements.append(f"A detection is first grown by {card.box_allowance:.0%}, in case its box is too small.")
    statements += [f"The class {name} counts from a score of {score:g}." for name, score in rules.thresholds.items()]
    statements += [f"A part is OK only if {name} is seen on it." for name in rules.required]
    if rules.review_share:
        band = f"scores from {card.review_from:.3f} to {card.threshold:.3f}" if card.review_from else "none needs to"
        statements.append(f"At most {rules.review_share:.1%} of the parts may go to a person as REVIEW: {band}.")
    return statements


def _region(examples: Sequence[Example], model: ScoredModel, painter: Painter) -> Picture | None:
    """The whole of the photo that shows the rule best: one with a label outside the region, if there is one."""
    card = model.card
    rows = [row for row, each in enumerate(examples) if not card.rules.size_fault((each.width, each.height))]
    if not (card.rules.region and rows):
        return None

    def telling(row: int) -> tuple[bool, int]:
        excuses = set(excused_labels(examples[row], card.rules, card.good_classes).tolist())
        return "region" in excuses, len(excuses)

    row = max(rows, key=telling)
    found = model.predictions.inspections[row].detections
    return painter.picture(examples[row], found, "The region", found.boxes[:0], _SIDE)
