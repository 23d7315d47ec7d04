"""Holding the audited model against another model folder, or against a tool's detections."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from defectflow.data.coco_results import CocoResults, read_results
from defectflow.data.examples import Example
from defectflow.data.lot import Lot
from defectflow.data.renaming import Renaming
from defectflow.errors import InputError
from defectflow.evaluation.audited import AuditedModel
from defectflow.evaluation.caveats import exceeds_review_share, unknown_classes
from defectflow.evaluation.contest import at_best_threshold, reasons, standing
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate.decision import more_needed
from defectflow.evaluation.lot_figures import figures
from defectflow.evaluation.predictions import Predictions, ScoredModel, score_models
from defectflow.evaluation.rival import ToolPredictions, tool_predictions
from defectflow.evaluation.scorecard import Scorecard
from defectflow.results.audit import Against
from defectflow.runtime.detections import MIN_SCORE

_VERDICT_FIGURES = ("escape_rate", "overkill_rate", "accuracy")
_WHOLE_LIST = 0.02  # a tool whose lowest score is above this has left its faint detections out


@dataclass(frozen=True)
class Opponent:
    """What the user asks the model to be held against."""

    path: Path
    threshold: float | None
    """For a tool's detections, on the scale of their scores."""
    escape_cost: float


@dataclass(frozen=True)
class Contest:
    """The comparison, with the other's verdict on each file that it was run on."""

    result: Against
    verdicts: dict[str, str]


class Rival:
    """An opponent that has been opened, so that a fault in its files shows before any image is judged."""

    def __init__(self, opponent: Opponent, model: AuditedModel, renaming: Renaming) -> None:
        self._opponent = opponent
        self._model = model
        self._renaming = renaming
        self._other: AuditedModel | CocoResults
        if opponent.path.is_dir():
            self._other = AuditedModel(opponent.path, model.card.classes, renaming)
            self._sha256 = self._other.card.sha256
            return
        self._other = read_results(opponent.path)
        self._sha256 = hashlib.sha256(opponent.path.read_bytes()).hexdigest()
        if (opponent.threshold or 0) > self._other.full_score:
            raise InputError(f"--against-threshold is above {self._other.full_score}, the highest score in its file.")
        is_in_percent = self._other.full_score == 100 and self._other.scores.max() > 0.5
        if is_in_percent and opponent.threshold and opponent.threshold < 1:
            raise InputError(
                f"The scores of {opponent.path} are percentages, and so is --against-threshold. "
                f"Did you mean {100 * opponent.threshold:g}?"
            )

    def contest(self, lot: Lot) -> Contest:
        """Compare the two on the images that the other was run on and that neither learned from."""
        found = self._predictions(lot)
        predictions = found.predictions
        notes = found.notes
        covered = set(predictions.files)
        seen = self._model.has_seen(lot.examples)
        if isinstance(self._other, AuditedModel):
            seen |= self._other.has_seen(lot.examples)
        examples = [each for each, known in zip(lot.examples, seen, strict=True) if each.file in covered and not known]
        if uncovered := len(lot.examples) - len(covered):
            notes.append(f"Its file does not cover {uncovered} of the lot's images, which are not compared.")
        if learned := len(covered) - len(examples):
            notes.append(f"{learned} images are not compared, because one of the two learned from them or from copies.")
        result = self._compared(lot, examples, predictions, notes)
        if result.answer == "better":
            result = replace(result, reasons=result.reasons + found.doubts)
        else:
            result = replace(result, notes=result.notes + found.doubts)
        judged = predictions.with_card(replace(predictions.card, threshold=result.threshold))
        inspections = (predictions if isinstance(self._other, AuditedModel) else judged).inspections
        return Contest(result, {file: each.verdict for file, each in zip(predictions.files, inspections, strict=True)})

    def _predictions(self, lot: Lot) -> ToolPredictions:
        if isinstance(self._other, AuditedModel):
            predictions = self._other.predictions(lot.examples)
            card = replace(predictions.card, threshold_note=self._shipped_note(self._other))
            unknown = [] if self._other.learned else ["Its folder does not tell which images it learned from."]
            return ToolPredictions(replace(predictions, card=card), unknown, [])
        tool = tool_predictions(self._other, lot, self._model.rules_for(lot), self._renaming)
        card = tool.predictions.card
        if self._lowest_score > _WHOLE_LIST:
            tool.notes.append(
                f"It lists no score under {self._lowest_score:.2f}, which lowers its mAP. So the model is called "
                "better in mAP50 only if it is still so without its own faint detections."
            )
        threshold = self._opponent.threshold
        if threshold is None:
            note = "Its threshold was set to 0.5: choosing one takes both good and defective parts. "
            note += "So verdicts are not compared, unless --against-threshold gives its real one."
        else:
            note = f"Its threshold of {threshold:g} was given with --against-threshold."
            # A score of 0.7 is a little less in float32.
            scaled = float(np.float32(threshold / self._other.full_score))
            card = replace(card, threshold=scaled, required_score=max(scaled, MIN_SCORE))
        return replace(tool, predictions=tool.predictions.with_card(replace(card, threshold_note=note)))

    @staticmethod
    def _shipped_note(other: AuditedModel) -> str:
        card = other.card
        return f"Its threshold of {card.threshold:.3f} is the one that it ships with. {card.threshold_note}".rstrip()

    @property
    def _lowest_score(self) -> float:
        scores = self._other.scores if isinstance(self._other, CocoResults) else ()
        return float(min(scores, default=0))

    def _compared(self, lot: Lot, examples: Sequence[Example], predictions: Predictions, notes: list[str]) -> Against:
        card = predictions.card
        undecided = Against(
            str(self._opponent.path),
            self._sha256,
            "not enough evidence",
            ["No image is left to compare them on. Audit them on parts that are new to both."],
            more_images=None,
            threshold=card.threshold,
            threshold_note=card.threshold_note,
            own_figures=None,
            other_figures=None,
            differences={},
            notes=notes,
        )
        if not examples:
            return undecided
        own, other, variants, escape_cost = self._contestants(lot, examples, predictions)
        first = _comparable(own)
        second = _comparable(other)
        stands = standing([_comparable(each) for each in variants], second, escape_cost)
        differences = Scorecard.of(first).minus(Scorecard.of(second))
        differences = {key: differences[key] for key in _VERDICT_FIGURES if key in differences} | differences
        other_figures = figures(second)
        if escape_cost is None:  # verdicts at an arbitrary threshold would only mislead
            differences = {key: change for key, change in differences.items() if key not in _VERDICT_FIGURES}
            test = replace(other_figures.test, escape_rate=None, overkill_rate=None, accuracy=None)
            other_figures = replace(other_figures, test=test)
        more = None if stands.growth == 1 else more_needed(len(first), stands.growth)
        said = reasons(stands, first, second, differences, more)
        unknown = unknown_classes(second) if isinstance(self._other, AuditedModel) else None
        if unknown:
            said.append(f"The other never learned {unknown}. If it has other names, give them with --set data.classes.")
        return replace(
            undecided,
            answer=stands.answer,
            reasons=said,
            more_images=more,
            threshold=other.card.threshold,
            threshold_note=other.card.threshold_note,
            own_figures=figures(first),
            other_figures=other_figures,
            differences=differences,
        )

    def _contestants(
        self, lot: Lot, examples: Sequence[Example], predictions: Predictions
    ) -> tuple[ScoredModel, ScoredModel, list[ScoredModel], float | None]:
        """Score both. Also gives the ways to run the model that even out what a tool's file leaves unknown.

        Last comes the escape cost, or None if the verdicts cannot be compared.
        """
        by_file = dict(zip(predictions.files, predictions.inspections, strict=True))
        ours = self._model.predictions(examples)
        scored = [ours, replace(predictions, files=ours.files, inspections=[by_file[file] for file in ours.files])]
        if self._lowest_score > _WHOLE_LIST:
            floor = min(self._lowest_score, ours.card.lowest_score)
            cut = [replace(each, detections=each.detections.above(floor)) for each in ours.inspections]
            scored.append(replace(ours, inspections=cut))
        rules = self._model.rules_for(lot)
        own, other, *shortened = score_models(scored, examples, lot.good_classes, rules)
        if exceeds_review_share(own.evidence):  # or it could win by asking a person about everything
            own, other, *shortened = score_models(scored, examples, lot.good_classes, replace(rules, review_share=0))
        cost = self._opponent.escape_cost
        if isinstance(self._other, AuditedModel) or self._opponent.threshold is not None:
            return own, other, [own, *shortened], cost
        if len(np.unique(own.evidence.defective)) < 2:
            return own, other, [own, *shortened], None
        other = at_best_threshold(other, cost)
        note = (
            f"Its threshold of {other.card.threshold * self._other.full_score:.3g} was chosen on these very images, "
            f"as the one with the least {cost:g} × escape rate + overkill rate. That favours it, so the model is "
            "called worse only if it is still so with the same advantage. --against-threshold gives its real one."
        )
        other = other.with_card(replace(other.card, threshold_note=note))
        return own, other, [own, *shortened, at_best_threshold(own, cost)], cost


def _comparable(model: ScoredModel) -> Evidence:
    """If either does not name classes, both have evidence with all defects as one."""
    return model.evidence.one_class or model.evidence
