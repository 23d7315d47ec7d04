"""The test images that a person should look at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import overlaps
from defectflow.evaluation.predictions import Predictions
from defectflow.report.drawing import LABELLED, Mark, draw, marks
from defectflow.runtime import Card, Detections
from defectflow.runtime.images import read_image

_SHOWN = 8
_SIDE = 320
_NEAR = 0.1  # the IoU from which a detection and a label are about the same spot


class Picture(NamedTuple):
    file: str
    caption: str
    jpeg: bytes


@dataclass(frozen=True)
class Gallery:
    title: str
    about: str
    total: int
    pictures: list[Picture]


class _Case(NamedTuple):
    urgency: float
    row: int
    caption: str
    focus: NDArray[np.float32]
    """Boxes, of which the first is brought into view."""


def galleries(
    examples: Sequence[Example], predictions: Predictions, own: Evidence, champion: Evidence | None
) -> list[Gallery]:
    card = predictions.card
    found = [inspection.detections for inspection in predictions.inspections]

    def gallery(title: str, about: str, cases: Iterable[_Case]) -> Gallery:
        ranked = sorted(cases, key=lambda case: -case.urgency)
        pictures = [_picture(examples[case.row], found[case.row], card, case) for case in ranked[:_SHOWN]]
        return Gallery(title, about, len(ranked), pictures)

    def cases(rows: NDArray[np.bool_], urgency: NDArray[np.float64], captions: Sequence[str]) -> list[_Case]:
        defective = own.defective
        return [
            _Case(urgency[row], row, captions[row], (examples[row] if defective[row] else found[row]).boxes)
            for row in np.flatnonzero(rows).tolist()
        ]

    truths = [", ".join(sorted(defects)) or "a good part" for defects in own.defects]
    scored = [f"Labelled {truth}; top score {score:.2f}" for truth, score in zip(truths, own.top_score, strict=True)]
    refused = own.called("ERROR")
    alarms = own.overkilled & ~refused
    shown = [
        gallery("Escapes", "Defective parts that were called OK.", cases(own.escaped, -own.top_score, scored)),
        gallery("False alarms", "Good parts that were called NG.", cases(alarms, own.top_score, scored)),
    ]
    if refused.any():
        faults = [(each.signals and each.signals.frame_fault) or "No verdict" for each in predictions.inspections]
        about = "The verdict was ERROR. On a good part, that counts as overkill."
        shown.append(gallery("Refused frames", about, cases(refused, own.overkilled.astype(float), faults)))
    if champion is not None:
        verdicts = [
            f"{now} now, {then} by the champion" for now, then in zip(own.verdict, champion.verdict, strict=True)
        ]
        captions = [f"Labelled {truth}; {verdict}" for truth, verdict in zip(truths, verdicts, strict=True)]
        differing = cases(own.verdict != champion.verdict, 2.0 * own.escaped + own.overkilled, captions)
        shown.append(gallery("Verdicts that differ from the champion's", "New mistakes come first.", differing))
    doubts = filter(None, (_doubt(row, example, found[row], card.threshold) for row, example in enumerate(examples)))
    about = "A confident detection far from any label, or a label with no detection near it. The label may be wrong."
    return [*shown, gallery("Labels that the model doubts", about, doubts)]


def example_pictures(examples: Sequence[Example], predictions: Predictions) -> list[Picture]:
    """Draw a few images with their labels and detections, the same ones for every model."""
    rows = sorted(range(len(examples)), key=lambda row: (not len(examples[row].boxes), examples[row].digest))[:_SHOWN]
    cases = (_Case(0, row, "", examples[row].boxes) for row in rows)
    return [
        _picture(examples[case.row], predictions.inspections[case.row].detections, predictions.card, case)
        for case in cases
    ]


def _doubt(row: int, example: Example, found: Detections, threshold: float) -> _Case | None:
    near = (overlaps(found.boxes, example) >= _NEAR) & (found.classes[:, None] == example.classes)
    support = (near * found.scores[:, None]).max(0, initial=0)
    doubts = [
        _Case(float(found.scores[i]), row, f"No {found.classes[i]} is labelled here", found.boxes[i:])
        for i in np.flatnonzero(~near.any(1) & (found.scores >= max(threshold, 0.5)))
    ] + [
        _Case(0.6 - float(support[i]), row, f"It sees no {example.classes[i]} here", example.boxes[i:])
        for i in np.flatnonzero((support < threshold / 4) & ~example.ignored)
    ]
    return max(doubts, key=lambda case: case.urgency, default=None)


def _picture(example: Example, found: Detections, card: Card, case: _Case) -> Picture:
    size = np.array([example.width, example.height])
    view = None
    if len(case.focus):  # in a large image, a small defect would vanish
        first, last = case.focus[0].reshape(2, 2)
        window = np.minimum(max(_SIDE, 3 * (last - first).max()), size)
        corner = ((first + last - window) / 2).clip(0, size - window)
        view = np.concatenate([corner, corner + window]).astype(int).tolist()
    labels: list[Mark] = [(box, "", LABELLED) for box in example.boxes.tolist()]
    jpeg = draw(read_image(example.path), card, labels + marks(found.above(card.threshold), card), view, _SIDE)
    return Picture(example.file, case.caption, jpeg)
