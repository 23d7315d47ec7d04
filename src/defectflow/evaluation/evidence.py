"""What one model did on a set of labelled images, as arrays."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.matching import Matches, match, overlaps
from defectflow.evaluation.specification import absence, absences, ignoring_excused, without_excused
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.rules import Rules
from defectflow.runtime.verdict import Signals, Verdict, unexcused

FAINT = 0.2
"""Detections under this score are so many that some touch a box by chance."""
_FAINT_IOU = 0.1  # so a faint one must be about that box's place and size


@dataclass(frozen=True, eq=False)
class Evidence:
    """A model's results on labelled images. Each array has a row for each image, and good classes take no part.

    The labels are read by `rules`, and the detections by the rules in the model's own card. A model without defect
    classes has no `matches` and no `touch_score`.
    """

    card: Card
    matches: dict[str, Matches]
    group: NDArray[np.intp]
    defects: NDArray[np.object_]
    """The set of its labelled defect classes that count."""
    verdict: NDArray[np.str_]
    """As the model's runtime gave it."""
    top_score: NDArray[np.float64]
    """The signal `top_defect`."""
    top_ratio: NDArray[np.float64]
    """The signal of that name, or infinity if a required class was not seen."""
    raw_score: NDArray[np.float64]
    """Of its highest defect detection before any rule, or 0."""
    top_class: NDArray[np.str_]
    """Of the defect that made it NG, or else of its highest."""
    named: NDArray[np.bool_]
    """Whether `top_class` is a defect that is labelled there. Also true if the label or the finding has no class."""
    touch_score: dict[str, NDArray[np.float64]]
    """By class, the highest score of a defect detection that touches a box of it. NaN where it has no such box.

    A detection whose class has a threshold of its own stands here as 1 if it counts, and as 0 if not.
    """
    failed: NDArray[np.bool_]
    """Whether the model could not be run on it at all. A frame that the frame check refuses is no failure."""
    robustness_drop: float | None = None
    latency_ms: float | None = None
    one_class: "Evidence | None" = None
    """The same with all defect classes as one, for a comparison with a class-agnostic model."""
    rules: Rules = field(default_factory=Rules)
    """The specification that the model is judged against."""
    thinned: frozenset[str] = frozenset()
    """The classes of which `rules` excuse some labels."""

    @classmethod
    def gather(
        cls,
        examples: Sequence[Example],
        good_classes: Collection[str],
        card: Card,
        inspections: Sequence[Inspection],
        rules: Rules | None = None,
    ) -> Self:
        """Hold inspections, with detections down to the lowest score, against the labels and their `good_classes`.

        The labels are read by `rules`, by default those of the card.
        """
        rules = card.rules if rules is None else rules
        found = [inspection.detections for inspection in inspections]
        frames = [(example.width, example.height) for example in examples]
        signals = [Signals.of(each, card, frame) for each, frame in zip(found, frames, strict=True)]
        counting = [unexcused(each, card, frame) for each, frame in zip(found, frames, strict=True)]
        top_class = np.array([_top_class(*each, card) for each in zip(counting, signals, strict=True)])
        labels = [without_excused(example, rules, good_classes) for example in examples]
        return cls(
            card,
            matches=_matches(examples, good_classes, card, found, rules) if card.finds_classes else {},
            group=np.unique([example.group for example in examples], return_inverse=True)[1],
            defects=np.array([_defects(each, good_classes, card) | absences(each, rules) for each in labels], object),
            verdict=np.array([inspection.verdict for inspection in inspections]),
            top_score=np.array([each.top_defect for each in signals]),
            top_ratio=np.array([np.inf if each.missing else each.top_ratio for each in signals]),
            raw_score=np.array([each.top_defect(card.good_classes) for each in found]),
            top_class=top_class,
            named=np.array(
                [
                    _is_named(name, each, good_classes, card, rules)
                    for name, each in zip(top_class.tolist(), examples, strict=True)
                ]
            ),
            touch_score=_touch_scores(labels, good_classes, card, counting) if card.finds_classes else {},
            failed=np.array([each.verdict == "ERROR" and each.signals is None for each in inspections]),
            rules=rules,
            thinned=frozenset(_box_counts(examples) - _box_counts(labels)),
        )

    def __len__(self) -> int:
        return len(self.group)

    @property
    def defective(self) -> NDArray[np.bool_]:
        return self.defects.astype(bool)

    @property
    def escaped(self) -> NDArray[np.bool_]:
        return self.defective & self.called("OK")

    @property
    def overkilled(self) -> NDArray[np.bool_]:
        """The good parts that were stopped. ERROR stops a part as NG does, and so does a review that is not allowed."""
        return ~self.defective & ~self.called("OK") & ~(self.reviewed & self._review_is_allowed)

    @property
    def reviewed(self) -> NDArray[np.bool_]:
        return self.called("REVIEW")

    @property
    def _review_is_allowed(self) -> bool:
        """False for a model that was made for more review than the specification has now, and takes more."""
        allowed = self.rules.review_share
        return bool(self.card.rules.review_share <= allowed or self.reviewed.sum() <= allowed * len(self))

    @property
    def stopping_scores(self) -> NDArray[np.float64]:
        """The highest threshold at which each image is not OK. Infinite if the threshold has no say in that."""
        return np.where(self.called("ERROR") | (self.top_ratio >= 1), np.inf, self.top_score)

    @property
    def right(self) -> NDArray[np.bool_]:
        """The good parts that are OK, and the defective ones that are NG with a true class as their top defect."""
        return np.where(self.defective, self.called("NG") & self.named, self.called("OK"))

    def called(self, verdict: Verdict) -> NDArray[np.bool_]:
        return np.asarray(self.verdict == verdict)

    def groups(self, images: NDArray[np.bool_]) -> int:
        return len(np.unique(self.group[images]))

    def expecting(self, classes: Collection[str]) -> Self:
        """Add the defect classes that the data has but these images lack, so that the gate can name them."""
        absent = {name: np.full(len(self), np.nan) for name in classes if self.card.finds_classes}
        return replace(self, touch_score=dict(sorted((absent | self.touch_score).items())))

    def select(self, images: NDArray[np.intp], classes: Collection[str] | None = None) -> Self:
        """Return the evidence from these images and, where a figure is by class, these classes."""
        kept = {*self.matches, *self.touch_score} if classes is None else classes
        return replace(
            self,
            matches={name: matches.select(images) for name, matches in self.matches.items() if name in kept},
            group=self.group[images],
            defects=self.defects[images],
            verdict=self.verdict[images],
            top_score=self.top_score[images],
            top_ratio=self.top_ratio[images],
            raw_score=self.raw_score[images],
            top_class=self.top_class[images],
            named=self.named[images],
            touch_score={name: scores[images] for name, scores in self.touch_score.items() if name in kept},
            failed=self.failed[images],
            one_class=None if self.one_class is None else self.one_class.select(images, classes),
        )


def nameless_classes(card: Card) -> tuple[str, ...]:
    """Return the model's class that stands for anything unusual, if it has one. A label may have that name too."""
    return (ANOMALY,) if card.anomaly_size or not card.finds_classes else ()


def boxed_classes(examples: Sequence[Example], good_classes: Collection[str]) -> set[str]:
    """Return the defect classes that have a box in these examples."""
    return {name for example in examples for name in example.classes.tolist()}.difference(good_classes)


def _box_counts(examples: Sequence[Example]) -> Counter[str]:
    return Counter(name for example in examples for name in example.classes.tolist())


def _defects(example: Example, good_classes: Collection[str], card: Card) -> set[str]:
    if card.class_agnostic:
        return example.as_one_class(good_classes).defect_classes(())
    return example.defect_classes(good_classes)


def _top_class(defects: Detections, signals: Signals, card: Card) -> str:
    """A defect that counts comes first, and one with a name before an anomaly."""
    if not card.own_thresholds:
        return "".join(defects.classes[:1])
    names = list(dict.fromkeys(defects.classes.tolist()))
    counted = [name for name in names if defects.top_score(name) >= card.threshold_of(name)]
    counted.sort(key=lambda name: name in nameless_classes(card))
    return next(iter([*counted, *map(absence, signals.missing), *names]), "")


def _is_named(name: str, example: Example, good_classes: Collection[str], card: Card, rules: Rules) -> bool:
    if example.tags or not card.finds_classes or name in nameless_classes(card):
        return True
    return name in _defects(example, good_classes, card) | absences(example, rules)


def _matches(
    examples: Sequence[Example], good_classes: Collection[str], card: Card, found: Sequence[Detections], rules: Rules
) -> dict[str, Matches]:
    labels = [ignoring_excused(example, rules, good_classes) for example in examples]
    if card.class_agnostic:
        labels = [example.as_one_class(good_classes) for example in labels]
        good_classes = ()
    named = [each.defects((*card.good_classes, *nameless_classes(card))) for each in found]
    return {name: matches for name, matches in match(labels, named, rules).items() if name not in good_classes}


def _touch_scores(
    examples: Sequence[Example], good_classes: Collection[str], card: Card, found: Sequence[Detections]
) -> dict[str, NDArray[np.float64]]:
    scores = {name: np.full(len(examples), np.nan) for name in sorted(boxed_classes(examples, good_classes))}
    for row, (example, defects) in enumerate(zip(examples, found, strict=True)):
        iou = overlaps(defects.boxes, example)
        touches = np.where(defects.scores[:, None] < FAINT, iou >= _FAINT_IOU, iou > 0)
        strength = defects.scores.astype(np.float64)
        for name, threshold in card.own_thresholds.items():
            strength = np.where(defects.classes == name, strength >= threshold, strength)
        by_box = (touches * strength[:, None]).max(0, initial=0)
        for name in boxed_classes([example], good_classes):
            scores[name][row] = by_box[example.classes == name].max()
    return scores
