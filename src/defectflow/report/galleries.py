"""The images that a person should look at."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import overlaps
from defectflow.evaluation.predictions import Predictions, ScoredModel
from defectflow.evaluation.specification import excused_labels
from defectflow.report.pictures import SIDE, Painter, Picture
from defectflow.runtime import Inspection
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.verdict import rulings, unexcused

_SHOWN = 8
_FULL_SIZE = 300  # pictures in a gallery. Beyond that they shrink, so that the page stays one that can be sent
_LEAST_SIDE = 128
_NEAR = 0.1  # the IoU from which a detection and a label are about the same spot
_RULES = {"region": "lies outside the region", "min_size": "is too small", "thresholds": "is under its own threshold"}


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


class Galleries:
    """The galleries of one model on some examples."""

    def __init__(self, examples: Sequence[Example], model: ScoredModel, painter: Painter) -> None:
        self._examples = examples
        self._inspections = model.predictions.inspections
        self._evidence = model.evidence
        self._card = model.card
        self._painter = painter

    def of_run(self, champion: Evidence | None) -> list[Gallery]:
        """Draw the most urgent few of each kind of case."""
        shown = [*self._mistakes(_SHOWN), *self._workings()]
        if champion is not None:
            own = self._evidence

            def caption(row: int) -> str:
                return f"{self._truth(row)}; {own.verdict[row]} now, {champion.verdict[row]} by the champion"

            cases = self._cases(own.verdict != champion.verdict, 2.0 * own.escaped + own.overkilled, caption)
            shown.append(self._gallery("Verdicts that differ from the champion's", "New mistakes come first.", cases))
        if self._card.finds_classes:
            about = "A confident detection far from any label, or a label with no detection near it. "
            doubts = filter(None, map(self._doubt, range(len(self._examples))))
            shown.append(self._gallery("Labels that the model doubts", f"{about}The label may be wrong.", doubts))
        return shown

    def of_lot(self) -> list[Gallery]:
        """Draw every mistake, and a few cases that show how the model works."""
        return [*self._mistakes(None), *self._workings()]

    def _mistakes(self, most: int | None) -> list[Gallery]:
        own = self._evidence
        refused = own.called("ERROR")
        shown = []
        if own.defective.any():
            escapes = self._cases(own.escaped, -own.top_score, self._scored)
            shown.append(self._gallery("Escapes", "Defective parts that were called OK.", escapes, most))
        if not own.defective.all():
            alarms = self._cases(own.overkilled & ~refused, own.top_score, self._scored)
            shown.append(self._gallery("False alarms", "Good parts that were called NG.", alarms, most))
        if refused.any():
            cases = self._cases(refused, own.overkilled.astype(float), self._fault)
            about = "The verdict was ERROR. On a good part, that counts as overkill."
            shown.append(self._gallery("Refused frames", about, cases, most))
        return shown

    def _workings(self) -> list[Gallery]:
        own = self._evidence
        shown = []
        if own.reviewed.any():
            cases = self._cases(own.reviewed, own.top_score, self._scored)
            shown.append(self._gallery("Left to a person", "The verdict was REVIEW.", cases))
        if self._card.rules.can_excuse or self._card.rules.thresholds:
            about = "Each would have made its part NG but for a rule. Those on parts that passed come first."
            excused = filter(None, map(self._excused, range(len(self._examples))))
            shown.append(self._gallery("Images with detections that did not count", about, excused))
        if self._painter.has_heat:
            found = own.called("NG") & own.defective & ((own.top_class == ANOMALY) | (not self._card.finds_classes))
            rows = np.flatnonzero(found if found.any() or self._card.finds_classes else own.called("OK"))
            rows = rows[np.argsort(-own.top_score[rows])]
            spread = rows[np.unique(np.linspace(0, len(rows) - 1, _SHOWN).round().astype(int))] if len(rows) else rows
            cases = self._cases(np.isin(np.arange(len(own)), spread), own.top_score, self._scored)
            kind = "Defective parts that it caught" if found.any() else "Parts that it passed"
            if cases:
                about = f"{kind}, from the highest score to the lowest."
                shown.append(self._gallery("Where the model looked", about, cases))
        return shown

    def _gallery(self, title: str, about: str, cases: Iterable[_Case], most: int | None = _SHOWN) -> Gallery:
        ranked = sorted(cases, key=lambda case: -case.urgency)
        chosen = ranked[:most]
        side = int(np.clip(SIDE * np.sqrt(_FULL_SIZE / max(len(chosen), 1)), _LEAST_SIDE, SIDE))

        def picture(case: _Case) -> Picture:
            found = self._inspections[case.row].detections
            return self._painter.picture(self._examples[case.row], found, case.caption, case.focus, side)

        return Gallery(title, about, len(ranked), list(inspect_each(picture, chosen)))

    def _cases(
        self, rows: NDArray[np.bool_], urgency: NDArray[np.float64], caption: Callable[[int], str]
    ) -> list[_Case]:
        return [_Case(urgency[row], row, caption(row), self._focus(row)) for row in np.flatnonzero(rows).tolist()]

    def _focus(self, row: int) -> NDArray[np.float32]:
        """The labelled defects that count, or else the detections that do."""
        example = self._examples[row]
        card = self._card
        if self._evidence.defects[row]:
            counts = excused_labels(example, self._evidence.rules, card.good_classes) == ""
            return example.boxes.compress(counts & ~np.isin(example.classes, card.good_classes), axis=0)
        found = self._painter.listed(example, self._inspections[row].detections)
        rules = [ruling.rule for ruling in rulings(found, card, (example.width, example.height))]
        return found.boxes.compress([rule in (None, "review") for rule in rules], axis=0)

    def _truth(self, row: int) -> str:
        if defects := self._evidence.defects[row]:
            boxless = " (no box)" if self._examples[row].tags and self._card.finds_classes else ""
            return f"Labelled {', '.join(sorted(defects))}{boxless}"
        is_excused = self._card.rules.can_excuse and self._examples[row].is_defective(self._card.good_classes)
        return "Within the specification" if is_excused else "Labelled a good part"

    def _scored(self, row: int) -> str:
        signals = self._inspections[row].signals
        score = deciding_score(self._evidence, row, self._inspections[row])
        missing = f"; no {', '.join(signals.missing)} was seen" if signals and signals.missing else ""
        return f"{self._truth(row)}; top score {score:.2f}{missing}"

    def _fault(self, row: int) -> str:
        signals = self._inspections[row].signals
        return f"{self._truth(row)}; {(signals and signals.frame_fault) or 'no verdict'}"

    def _excused(self, row: int) -> _Case | None:
        example = self._examples[row]
        found = self._painter.listed(example, self._inspections[row].detections)
        for position, (rule, _) in enumerate(rulings(found, self._card, (example.width, example.height))):
            if rule and rule in _RULES:
                verdict = self._evidence.verdict[row]
                caption = f"{self._truth(row)}; {verdict}. The {found.classes[position]} {_RULES[rule]}"
                urgency = float(found.scores[position]) + (verdict == "OK") * (1 + bool(self._evidence.defects[row]))
                return _Case(urgency, row, caption, found.boxes[position:])
        return None

    def _doubt(self, row: int) -> _Case | None:
        example = self._examples[row]
        if example.tags:
            return None
        found = self._inspections[row].detections
        if self._card.anomaly_size:
            found = found[found.classes != ANOMALY]
        threshold = self._card.threshold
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


def deciding_score(evidence: Evidence, row: int, inspection: Inspection) -> float:
    """Return the score behind an image's verdict, also where its class has a threshold of its own."""
    name = evidence.top_class[row]
    if name not in evidence.card.own_thresholds or evidence.verdict[row] == "REVIEW":
        return float(evidence.top_score[row])
    return unexcused(inspection.detections, evidence.card, inspection.frame).top_score(name)


def example_pictures(examples: Sequence[Example], predictions: Predictions) -> list[Picture]:
    """Draw a few images with their labels and detections, the same ones for every model."""
    painter = Painter(predictions.card)
    rows = sorted(range(len(examples)), key=lambda row: (not examples[row].is_defective(()), examples[row].digest))
    return [
        painter.picture(examples[row], predictions.inspections[row].detections, "", examples[row].boxes)
        for row in rows[:_SHOWN]
    ]
