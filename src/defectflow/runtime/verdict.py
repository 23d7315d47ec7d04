"""The one verdict. The line, the threshold search and the gate all call it, and nothing else decides."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .card import Card
from .detections import Detections
from .readings import Readings
from .records import InspectionRecord, Rule
from .records import Verdict as Verdict
from .rules import Measured, Size


@dataclass(frozen=True)
class Signals:
    """What a model measured in one image. A detection that a rule excuses takes no part."""

    top_defect: float
    """The highest score of a defect that is held to the card's `threshold`, or 0."""
    frame_fault: str | None = None
    """In words, how the frame is unlike those that the model learned from."""
    top_ratio: float = 0.0
    """Among the defects whose class has a threshold of its own, the highest score over that threshold."""
    missing: tuple[str, ...] = ()
    """The required classes that were not seen."""
    frame: Size | None = None

    @classmethod
    def of(cls, found: Detections, card: Card, frame: Size | None, fault: str | None = None) -> Self:
        """Apply the card's rules to an image's detections, which must reach down to `card.lowest_score`."""
        defects = unexcused(found, card, frame)
        own = card.own_thresholds
        fitted = defects.top_defect(own)
        ratios = [defects.top_score(name) / threshold for name, threshold in own.items()]
        missing = tuple(name for name in card.rules.required if found.top_score(name) < card.threshold_of(name))
        size_fault = card.rules.size_fault(frame) if card.rules.can_excuse else None
        return cls(fitted, fault or size_fault, max(ratios, default=0.0), missing, frame)


def verdict(signals: Signals, card: Card) -> Verdict:
    """Return NG for a defect that was found, whatever the frame is like, and OK only for a sound frame."""
    if signals.top_ratio >= 1 or (signals.top_defect > 0 and signals.top_defect >= card.threshold):
        return "NG"
    if signals.frame_fault:
        return "ERROR"
    if signals.missing:
        return "NG"
    return "REVIEW" if card.review_from is not None and signals.top_defect >= card.review_from else "OK"


class Ruling(NamedTuple):
    """What became of one detection."""

    rule: Rule | None
    """Why it is no reason for NG. None if it counted."""
    size_mm: float | None


@dataclass(frozen=True)
class Inspection:
    """The verdict on one image, and what it rests on."""

    verdict: Verdict
    detections: Detections
    error: str | None = None
    signals: Signals | None = None
    """What the verdict was made from. None if the image could not be read, or the network failed on it."""
    card: Card | None = field(default=None, repr=False, compare=False)
    """That of the model which gave the verdict."""
    readings: Readings = field(default_factory=Readings, repr=False, compare=False)
    usual: Detections | None = field(default=None, repr=False, compare=False)
    """The detections that are listed by default, if a `min_score` chose others."""

    @property
    def frame(self) -> Size | None:
        """The image's size, if the network saw it."""
        return self.signals.frame if self.signals else None

    @property
    def rulings(self) -> list[Ruling]:
        """Whether each of the detections counted, and if not, by which rule."""
        return rulings(self.detections, self.card, self.frame) if self.card else []

    def listed_by_default(self) -> Self:
        """Return the inspection as it would be without a `min_score`."""
        return self if self.usual is None else replace(self, detections=self.usual, usual=None)

    def record(self) -> InspectionRecord:
        """Return the inspection in its JSON form."""
        record = InspectionRecord(verdict=self.verdict, detections=self.detections.records())
        for detection, ruling in zip(record["detections"], self.rulings, strict=False):
            detection["counted"] = ruling.rule is None
            if ruling.rule:
                detection["rule"] = ruling.rule
            if ruling.size_mm is not None:
                detection["size_mm"] = ruling.size_mm
        if self.error is not None:
            record["error"] = self.error
        elif self.signals and self.signals.missing and not self.signals.frame_fault:
            record["missing"] = list(self.signals.missing)
        return record


def judge(
    found: Detections, card: Card, frame: Size | None, fault: str | None = None, min_score: float | None = None
) -> Inspection:
    """Give an image its verdict, from its detections down to `card.lowest_score` and its frame's fault.

    The detections are listed from `min_score`, by default from the score at which their class matters.
    """
    signals = Signals.of(found, card, frame, fault)
    outcome = verdict(signals, card)
    error = signals.frame_fault if outcome == "ERROR" else None
    lowest = [card.listed_from(name) for name in found.classes.tolist()]
    usual = found[found.scores.astype(np.float64) >= lowest]
    if min_score is None:
        return Inspection(outcome, usual, error, signals, card)
    return Inspection(outcome, found.above(min_score), error, signals, card, usual=usual)


def unexcused(found: Detections, card: Card, frame: Size | None) -> Detections:
    """Return the defect detections, of any score, that neither the size nor the region rule excuses."""
    defects = found.defects(card.good_classes)
    return defects[_measured(defects, card, frame).excuses == ""] if card.rules.can_excuse else defects


def rulings(found: Detections, card: Card, frame: Size | None) -> list[Ruling]:
    """Say of each detection whether it makes the part NG, and if not, why."""
    measured = _measured(found, card, frame)
    scale = None if card.rules.size_fault(frame) else card.rules.mm_per_pixel
    rows = zip(found.classes.tolist(), found.scores.tolist(), *(each.tolist() for each in measured), strict=True)
    return [
        Ruling(_rule(name, score, excuse, card), round(side * scale, 4) if scale else None)
        for name, score, side, excuse in rows
    ]


def _rule(name: str, score: float, excuse: Rule | None, card: Card) -> Rule | None:
    if name in card.good_classes:
        return "good_class"
    if excuse:
        return excuse
    if score >= card.threshold_of(name):
        return None
    if name in card.rules.thresholds:
        return "thresholds"
    return "review" if score >= card.stops_from(name) else "threshold"


def _measured(found: Detections, card: Card, frame: Size | None) -> Measured:
    measured = card.rules.measure(found.boxes, found.classes, frame, ranked=True, allowance=card.box_allowance)
    measured.excuses[_last_of_full_classes(found, card)] = ""
    return measured


def _last_of_full_classes(found: Detections, card: Card) -> NDArray[np.intp]:
    """Excused detections may have crowded out one that counts, so the last that had room stands for it."""
    names, counts = np.unique(found.classes, return_counts=True)
    return np.array([np.flatnonzero(found.classes == name)[-1] for name in names[counts >= card.max_per_class]], int)
