"""What a model said of some examples, and its file."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from defectflow.data.examples import ONE_CLASS, Example
from defectflow.evaluation.evidence import Evidence, boxed_classes, nameless_classes
from defectflow.evaluation.specification import without_excused
from defectflow.runtime import Card, Detections, Inspection, Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.detections import MIN_SCORE, Candidates, suppress
from defectflow.runtime.rules import Rules, Size
from defectflow.runtime.verdict import Signals, Verdict, judge

Figures = dict[str, float | None]
_BETTER = {"map50": 1, "accuracy": 1, "escape_rate": -1, "overkill_rate": -1}  # the direction in which each is


@dataclass(frozen=True)
class Predictions:
    """A model's inspections of some examples, with detections down to the lowest score."""

    card: Card
    files: list[str]
    inspections: list[Inspection]
    robustness: dict[str, Figures] = field(default_factory=dict)
    """Headline figures under each condition and under `clean`, on `sample` images."""
    sample: int = 0
    latency_ms: tuple[float, float] = (math.nan, math.nan)
    """Median and 95th percentile, from file to verdict."""
    megabytes: float = math.nan

    def with_card(self, card: Card) -> Self:
        """Return the predictions with the verdicts that the same detections give under another card."""
        inspections = [
            judge(each.detections, card, each.frame, each.signals.frame_fault, 0) if each.signals else each
            for each in self.inspections
        ]
        return replace(self, card=card, inspections=inspections)

    @property
    def robustness_drop(self) -> float:
        """The most by which a disturbance lowers mAP50 or accuracy, or raises the escape or overkill rate."""
        falls = []
        for figures in self.robustness.values():
            for key, sign in _BETTER.items():
                before = self.robustness["clean"][key]
                after = figures[key]
                if before is not None and after is not None:
                    falls.append(sign * (before - after))
        return float(np.max(falls, initial=0))

    def evidence(
        self,
        examples: Sequence[Example],
        good_classes: Collection[str],
        one_class_too: bool = False,
        rules: Rules | None = None,
    ) -> Evidence:
        """Match the detections to the labels, as `rules` read those, by default the card's own.

        With `one_class_too`, they are also matched as if all defects were of one class.
        """
        gathered = Evidence.gather(examples, good_classes, self.card, self.inspections, rules)
        measured = replace(gathered, robustness_drop=self.robustness_drop, latency_ms=self.latency_ms[1])
        if not one_class_too or self.card.class_agnostic or not self.card.finds_classes:
            return measured
        card = replace(self.card, classes=(ONE_CLASS,), good_classes=(), class_agnostic=True, voting=False)
        unnamed = (*self.card.good_classes, *nameless_classes(self.card))
        defects = (inspection.detections.defects(unnamed) for inspection in self.inspections)
        merged = [
            replace(each, detections=suppress(Candidates(d.boxes, d.scores[:, None], max(p.width, p.height)), card))
            for each, d, p in zip(self.inspections, defects, examples, strict=True)
        ]
        matches = Evidence.gather(examples, good_classes, card, merged, gathered.rules).matches
        one_class = replace(measured, card=card, matches=matches, named=np.ones(len(examples), bool))
        return replace(measured, one_class=one_class)

    def save(self, path: Path) -> None:
        found = [inspection.detections for inspection in self.inspections]
        facts = {key: value for key, value in vars(self).items() if key != "inspections"} | {"card": asdict(self.card)}
        labels = np.concatenate([(each.classes[:, None] == self.card.classes).argmax(1) for each in found])
        np.savez(
            path,
            facts=np.frombuffer(json.dumps(facts).encode(), np.uint8),
            verdicts=[inspection.verdict for inspection in self.inspections],
            frame_faults=[(each.signals and each.signals.frame_fault) or "" for each in self.inspections],
            frames=[each.frame or (0, 0) for each in self.inspections],
            counts=[len(each) for each in found],
            boxes=np.concatenate([each.boxes for each in found]),
            scores=np.concatenate([each.scores for each in found]),
            labels=labels.astype(np.int16),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            facts = json.loads(stored["facts"].tobytes())
            card = Card.from_fields(facts.pop("card"))
            everything = Detections(stored["boxes"], stored["scores"], np.array(card.classes)[stored["labels"]])
            ends = stored["counts"].cumsum()
            found = [everything[start:end] for start, end in zip(ends - stored["counts"], ends, strict=True)]
            faults = stored["frame_faults"].tolist() if "frame_faults" in stored else [""] * len(found)
            frames = stored["frames"].tolist() if "frames" in stored else [(0, 0)] * len(found)
            rows = zip(stored["verdicts"].tolist(), found, faults, frames, strict=True)
            inspections = [
                as_given(given, detections, card, (width, height) if width else None, fault or None)
                for given, detections, fault, (width, height) in rows
            ]
            predictions = cls(card, inspections=inspections, **facts)
            # Format 1 stored validation verdicts from before the threshold was chosen.
            return predictions if "frame_faults" in stored else predictions.with_card(card)


@dataclass(frozen=True)
class ScoredModel:
    """A model's predictions, and the evidence from matching them to the labels."""

    predictions: Predictions
    evidence: Evidence

    @property
    def card(self) -> Card:
        return self.predictions.card

    def with_card(self, card: Card) -> Self:
        """Return the same under a card with another threshold or description. Nothing is matched again."""
        predictions = self.predictions.with_card(card)
        verdicts = np.array([inspection.verdict for inspection in predictions.inspections])
        return replace(self, predictions=predictions, evidence=replace(self.evidence, card=card, verdict=verdicts))


def score_models(
    predicted: Sequence[Predictions],
    examples: Sequence[Example],
    good_classes: Collection[str],
    rules: Rules,
    all_examples: Sequence[Example] = (),
) -> list[ScoredModel]:
    """Score several models against one specification, so that they can be compared. Each keeps its own rules.

    A class that counts in `all_examples` is named in the evidence even if `examples` lack it.
    """
    classes = boxed_classes([without_excused(example, rules, good_classes) for example in all_examples], good_classes)
    one_class_too = any(predictions.card.class_agnostic for predictions in predicted)
    return [
        ScoredModel(predictions, predictions.evidence(examples, good_classes, one_class_too, rules).expecting(classes))
        for predictions in predicted
    ]


def as_given(given: Verdict, found: Detections, card: Card, frame: Size | None, fault: str | None) -> Inspection:
    """Restore an inspection from the verdict that a runtime gave. An ERROR without a frame fault has no signals."""
    signals = None if given == "ERROR" and not fault else Signals.of(found, card, frame, fault)
    return Inspection(given, found, fault if given == "ERROR" else None, signals, card)


def predict_examples(inspector: Inspector, examples: Sequence[Example]) -> Predictions:
    """Inspect each example as it is, without measuring robustness or time."""
    inspections = inspect_each(lambda example: inspector.inspect(example.path, min_score=MIN_SCORE), examples)
    return Predictions(inspector.card, [example.file for example in examples], list(inspections))
