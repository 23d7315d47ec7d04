"""The likeliest remedies for a rejected model: more time, more parts of a class, good parts, or labels to look at.

Each mistake on an image that it never trained on is put down to one cause. The cause of the most comes first.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from defectflow.data.examples import ONE_CLASS, Example
from defectflow.evaluation.evidence import FAINT
from defectflow.evaluation.matching import overlaps
from defectflow.results.gate import Check
from defectflow.results.run import Remedy, RemedyKind
from defectflow.runtime import Card, Detections
from defectflow.runtime.card import ANOMALY

_OF_BOXES = ("map50", "not_worse")
_OF_VERDICTS = ("accuracy", "escape_rate", "overkill_rate", "review_rate")
_OF_A_CLASS = "miss_rate "
_MATCH = 0.5  # the IoU that mAP50 asks for
_NEAR = 0.1  # the IoU from which a detection and a label are about the same spot
_THRESHOLDS = np.arange(FAINT, 0.9, 0.05).tolist()
_FEW_PARTS = 20
_RARE = 1 / 3  # of the commonest class's parts
_FEW_HITS = 5  # from which a class's usual score is known
_LEAST_SHARE = 0.2  # of the mistakes, for a further remedy to be named
_MOST_FILES = 20

_Parts = Counter[str | None]
"""How many training parts each class has, and under None how many are good."""


class Inspected(NamedTuple):
    """An example, and the defects that the model detects in it, down to the lowest score."""

    example: Example
    found: Detections


@dataclass(frozen=True)
class Symptoms:
    """What is known of a rejected model."""

    checks: Sequence[Check]
    card: Card
    good_classes: Collection[str]
    training: Sequence[Example]
    trained_on: Sequence[Inspected]
    """A sample of `training`."""
    held_out: Sequence[Inspected]
    still_improving: bool | None
    """None for a model that has no budget to raise."""


@dataclass(frozen=True, eq=False)
class _Case:
    """One thing to get right in an image: a labelled defect, or else all that is not labelled."""

    file: str
    label: str | None
    found_as: str = ""
    score: float = 0
    """The class and score of the strongest detection that agrees with the label."""
    other: str = ""
    other_score: float = 0
    """The class and score of the strongest detection that contradicts the label."""
    on_good_part: bool = False

    @property
    def task(self) -> tuple[str | None, bool]:
        """What cases of the same kind share."""
        return self.label, self.on_good_part

    def is_wrong(self, threshold: float) -> bool:
        if self.label is None:
            return self.other_score >= threshold
        return self.score < max(threshold, self.other_score)


def concerns_mistakes(checks: Iterable[Check]) -> bool:
    """Tell whether a model has failed for its mistakes. No remedy here helps with others, such as its latency."""
    return any(name in (*_OF_BOXES, *_OF_VERDICTS) or name.startswith(_OF_A_CLASS) for name in _failed(checks))


def remedies(symptoms: Symptoms) -> list[Remedy]:
    """Return the remedies for a model's mistakes, the likeliest first."""
    failed = _failed(symptoms.checks)
    iou = _MATCH if failed.intersection(_OF_BOXES) else _NEAR
    trained, held_out = (
        [case for each in images for case in _cases(each, symptoms.card, symptoms.good_classes, iou)]
        for images in (symptoms.trained_on, symptoms.held_out)
    )
    parts = _training_parts(symptoms)
    usual = _usual_scores(held_out)
    doubted = _doubts(trained, usual, parts) | _doubts(held_out, usual, parts)
    # A threshold from new images trades one kind of mistake for another: a weak class shows as false alarms, and
    # unknown marks as escapes. So the one that suits the training images comes first.
    trusted = [[case for case in cases if case not in doubted] for cases in (trained, held_out)]
    neutral = min(_THRESHOLDS, key=lambda score: [len(_mistakes(cases, failed, score)) for cases in trusted])
    own = symptoms.card.threshold
    for threshold in [neutral, own] if symptoms.card.finds_classes else [own]:
        mistakes = _mistakes(held_out, failed, threshold)
        if mistakes:
            diagnosis = _Diagnosis(trained, held_out, doubted, parts, threshold, symptoms.still_improving)
            return diagnosis.remedies(mistakes)
    return []


def _failed(checks: Iterable[Check]) -> set[str]:
    return {check.name.removesuffix("_by_group") for check in checks if check.passed is False}


def _cases(image: Inspected, card: Card, good_classes: Collection[str], iou: float) -> Iterator[_Case]:
    example, found = image
    if example.tags or (example.is_defective(good_classes) and not card.finds_classes):  # only the verdict counts
        yield from (_Case(example.file, name, *_top(found)) for name in sorted(example.defect_classes(good_classes)))
        return
    overlap = overlaps(found.boxes, example)
    names = found.classes[:, None]
    same_class = (names == example.classes) | (names == ANOMALY) | card.class_agnostic
    unexplained = ~((overlap >= _NEAR) & same_class).any(1)
    is_defect = ~np.isin(example.classes, list(good_classes))
    for box in np.flatnonzero(is_defect & ~example.ignored):
        agreeing = _top(found[(overlap[:, box] >= iou) & same_class[:, box]])
        other = _top(found[(overlap[:, box] >= _MATCH) & unexplained])
        yield _Case(example.file, str(example.classes[box]), *agreeing, *other)
    unlabelled = found[overlap[:, is_defect].sum(1) == 0]
    yield _Case(example.file, None, "", 0, *_top(unlabelled), on_good_part=not is_defect.any())


def _top(found: Detections) -> tuple[str, float]:
    return (str(found.classes[0]), float(found.scores[0])) if len(found) else ("", 0.0)


def _mistakes(cases: Sequence[_Case], failed: set[str], threshold: float) -> list[_Case]:
    """The wrong cases that count towards a failed check."""
    wrong = [case for case in cases if case.is_wrong(threshold)]
    if failed.intersection(_OF_BOXES):
        return wrong
    misjudged = _misjudged_files(cases, threshold) if failed.intersection(_OF_VERDICTS) else set()
    return [case for case in wrong if case.file in misjudged or f"{_OF_A_CLASS}{case.label}" in failed]


def _misjudged_files(cases: Sequence[_Case], threshold: float) -> set[str]:
    """The images whose strongest detection is not one of their labelled defects, or that should have none."""
    images = defaultdict(list)
    for case in cases:
        images[case.file].append(case)
    misjudged = set()
    for file, own in images.items():
        labels = {case.label for case in own if case.label}
        agreeing = max(case.score for case in own)
        contradicting = max((case.other_score for case in own if case.other not in labels), default=0)
        if (agreeing < max(threshold, contradicting)) if labels else contradicting >= threshold:
            misjudged.add(file)
    return misjudged


def _training_parts(symptoms: Symptoms) -> _Parts:
    groups: dict[str | None, set[str]] = defaultdict(set)
    for example in symptoms.training:
        names: Collection[str | None] = example.defect_classes(symptoms.good_classes)
        for name in names or [None]:
            groups[name].add(example.group)
    return Counter({name: len(own) for name, own in groups.items()})


def _lacks_examples(case: _Case, parts: _Parts) -> bool:
    """Whether training showed few parts like this one, both in number and beside its other classes."""
    if case.label is None:
        return case.on_good_part and parts[None] < _FEW_PARTS
    commonest = max((count for name, count in parts.items() if name), default=0)
    return parts[case.label] < min(_FEW_PARTS, _RARE * commonest)


def _usual_scores(cases: Sequence[_Case]) -> dict[str, float]:
    """The median score of each class, where the model is right."""
    scores = defaultdict(list)
    for case in cases:
        if case.label and not case.is_wrong(FAINT):
            scores[case.found_as].append(case.score)
    return {name: statistics.median(own) for name, own in scores.items() if len(own) >= _FEW_HITS}


def _doubts(cases: Sequence[_Case], usual: dict[str, float], parts: _Parts) -> dict[_Case, float]:
    """Find the cases whose label is likely wrong, each with how sure the model is.

    Where a label is wrong, the model is as sure as it usually is when right, so half of those score above its median.
    Its own mistakes mostly score lower. So there are about twice as many as are seen above the median.
    """
    sureness = {
        case: case.other_score / usual[case.other]
        for case in cases
        if case.other in usual and case.other_score >= max(FAINT, case.score) and not _lacks_examples(case, parts)
    }
    count = 2 * sum(value >= 1 for value in sureness.values())
    return dict(sorted(sureness.items(), key=lambda entry: -entry[1])[:count])


class _Diagnosis:
    """The causes of a model's mistakes at one threshold."""

    def __init__(
        self,
        trained: list[_Case],
        held_out: list[_Case],
        doubted: dict[_Case, float],
        parts: _Parts,
        threshold: float,
        still_improving: bool | None,
    ) -> None:
        self._trained = trained
        self._held_out = held_out
        self._doubted = doubted
        self._parts = parts
        self._threshold = threshold
        self._still_improving = still_improving
        # A label that is found under another name may be a wrong one, so it counts as learned.
        is_faint = [max(case.score, case.other_score) < FAINT for case in trained if case.label]
        self._faint_share = sum(is_faint) / max(len(is_faint), 1)
        self._has_hardly_begun = still_improving is not None and self._faint_share > 1 / 2
        self._rates = [self._error_rates(cases) for cases in (trained, held_out)]

    def remedies(self, mistakes: Sequence[_Case]) -> list[Remedy]:
        by_cause: dict[RemedyKind, list[_Case]] = defaultdict(list)
        for case in mistakes:
            by_cause[self._cause(case)].append(case)
        describe = {
            "more_time": self._more_time,
            "more_parts": self._more_parts,
            "good_parts": self._good_parts,
            "labels": self._labels,
        }
        ranked = sorted(by_cause.items(), key=lambda entry: -len(entry[1]))
        first, *others = (describe[kind](cases, len(cases) / len(mistakes)) for kind, cases in ranked)
        return [first, *(remedy for remedy in others if remedy.share >= _LEAST_SHARE)]

    def _cause(self, case: _Case) -> RemedyKind:
        if self._has_hardly_begun:
            return "more_time"
        if case in self._doubted:
            return "labels"
        more_data: RemedyKind = "good_parts" if case.on_good_part else "more_parts"
        in_training, held_out = (rates.get(case.task, 0) for rates in self._rates)
        if _lacks_examples(case, self._parts) or in_training < held_out / 2:
            return more_data
        # It makes this mistake on its own training images too, so more of them would not help.
        if self._still_improving:
            return "more_time"
        return "labels" if self._parts[case.label or case.other] >= _FEW_PARTS else more_data

    def _error_rates(self, cases: Sequence[_Case]) -> dict[tuple[str | None, bool], float]:
        """By task, without the doubted ones."""
        wrong = defaultdict(list)
        for case in cases:
            if case not in self._doubted:
                wrong[case.task].append(case.is_wrong(self._threshold))
        return {task: statistics.fmean(flags) for task, flags in wrong.items()}

    def _wrong_images(self, cases: Sequence[_Case]) -> float:
        files = {case.file for case in cases}
        return len({case.file for case in cases if case.is_wrong(self._threshold)}) / max(len(files), 1)

    def _more_time(self, _: Sequence[_Case], share: float) -> Remedy:
        message = "Train for longer, by setting more train.minutes or train.epochs. "
        if self._has_hardly_begun:
            message += f"It barely detects {self._faint_share:.0%} of the defects in its own training images."
            if not self._still_improving:
                message += (
                    " But validation had stopped rising, so first see that the boxes lie on the defects. If those are"
                    " fine lines or specks, raise train.input_size."
                )
        else:
            own, new = (self._wrong_images(cases) for cases in (self._trained, self._held_out))
            message += f"It still makes mistakes in {own:.0%} of its own training images, and in {new:.0%} of new ones."
        return Remedy("more_time", message, share)

    def _more_parts(self, mistakes: Sequence[_Case], share: float) -> Remedy:
        classes = _commonest_classes(mistakes)
        counts = " and ".join(f"{name} (training has {self._parts[name]})" for name in classes)
        if set(classes) <= {ONE_CLASS, ANOMALY}:
            counts = f"defects (training has {sum(count for name, count in self._parts.items() if name)})"
        message = f"Label more parts with {counts}."
        own, new = ([case for case in cases if case.label in classes] for cases in (self._trained, self._held_out))
        if own and new:
            message += (
                f" It gets that wrong in {self._wrong_images(new):.0%} of new images, and in "
                f"{self._wrong_images(own):.0%} of its training images."
            )
        return Remedy("more_parts", message, share, classes)

    def _good_parts(self, mistakes: Sequence[_Case], share: float) -> Remedy:
        good = [case for case in self._held_out if case.on_good_part]
        message = (
            f"Add good parts, which need no boxes (training has {self._parts[None]}). It takes "
            f"{self._wrong_images(good):.0%} of new good images for defective. Photograph other parts like these."
        )
        return Remedy("good_parts", message, share, files=_files(sorted(mistakes, key=lambda case: -case.other_score)))

    def _labels(self, mistakes: Sequence[_Case], share: float) -> Remedy:
        unlearned = [case for case in mistakes if case not in self._doubted]
        suspects = sorted(self._doubted, key=lambda case: -self._doubted[case])
        if 2 * len(unlearned) <= len(mistakes):
            message = (
                f"Look at the labels. In {len({case.file for case in suspects})} images it is about as sure as usual "
                "of a defect that has no label, or another name. Where the labels are right, add parts like these."
            )
        else:
            labels = {case.label for case in unlearned}
            own = (case for case in self._trained if case.label in labels and case.is_wrong(self._threshold))
            suspects += sorted(own, key=lambda case: case.score - case.other_score)
            message = (
                "Look at the labels. Training has levelled off, yet it cannot learn some of its own training images. "
                "Like defects may be labelled differently; if they are only very small, raise train.input_size."
            )
        return Remedy("labels", message, share, _commonest_classes(mistakes), _files(suspects))


def _commonest_classes(mistakes: Sequence[_Case]) -> list[str]:
    """Up to three classes, each with at least half as many mistakes as the first."""
    counts = Counter(case.label or case.other for case in mistakes).most_common(3)
    return [name for name, count in counts if 2 * count >= counts[0][1]]


def _files(cases: Iterable[_Case]) -> list[str]:
    return list(dict.fromkeys(case.file for case in cases))[:_MOST_FILES]
