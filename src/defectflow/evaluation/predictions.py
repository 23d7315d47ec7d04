"""What a model said of some examples, and its file."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from defectflow.data.examples import ONE_CLASS, Example
from defectflow.evaluation.evidence import Evidence
from defectflow.runtime import Card, Detections, Inspection, Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.detections import MIN_SCORE, Candidates, suppress
from defectflow.runtime.verdict import Signals, Verdict, verdict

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
        """Return the predictions with the verdicts that the same signals give under another card's threshold."""
        inspections = []
        for inspection in self.inspections:
            if inspection.signals:
                given = verdict(inspection.signals, card)
                error = inspection.signals.frame_fault if given == "ERROR" else None
                inspection = replace(inspection, verdict=given, error=error)
            inspections.append(inspection)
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
        self, examples: Sequence[Example], good_classes: Collection[str], one_class_too: bool = False
    ) -> Evidence:
        """Match the detections to the labels. With `one_class_too`, also as if all defects were of one class."""
        gathered = Evidence.gather(examples, good_classes, self.card, self.inspections)
        measured = partial(replace, robustness_drop=self.robustness_drop, latency_ms=self.latency_ms[1])
        if not one_class_too or self.card.class_agnostic:
            return measured(gathered)
        card = replace(self.card, classes=(ONE_CLASS,), good_classes=(), class_agnostic=True, voting=False)
        defects = (inspection.detections.defects(self.card.good_classes) for inspection in self.inspections)
        merged = [
            replace(each, detections=suppress(Candidates(d.boxes, d.scores[:, None], max(p.width, p.height)), card))
            for each, d, p in zip(self.inspections, defects, examples, strict=True)
        ]
        return measured(gathered, one_class=measured(Evidence.gather(examples, good_classes, card, merged)))

    def save(self, path: Path) -> None:
        found = [inspection.detections for inspection in self.inspections]
        facts = {key: value for key, value in vars(self).items() if key != "inspections"} | {"card": asdict(self.card)}
        labels = np.concatenate([(each.classes[:, None] == self.card.classes).argmax(1) for each in found])
        np.savez(
            path,
            facts=np.frombuffer(json.dumps(facts).encode(), np.uint8),
            verdicts=[inspection.verdict for inspection in self.inspections],
            frame_faults=[(each.signals and each.signals.frame_fault) or "" for each in self.inspections],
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
            inspections = [
                Inspection(given, detections, signals=signals_of(given, detections, fault or None, card))
                for given, detections, fault in zip(stored["verdicts"].tolist(), found, faults, strict=True)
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


def signals_of(given: Verdict, found: Detections, frame_fault: str | None, card: Card) -> Signals | None:
    """Restore the signals behind a verdict. An ERROR without a frame fault has none."""
    return None if given == "ERROR" and not frame_fault else Signals(found.top_defect(card.good_classes), frame_fault)


def predict_examples(inspector: Inspector, examples: Sequence[Example]) -> Predictions:
    """Inspect each example as it is, without measuring robustness or time."""
    inspections = inspect_each(lambda example: inspector.inspect(example.path, min_score=MIN_SCORE), examples)
    return Predictions(inspector.card, [example.file for example in examples], list(inspections))
