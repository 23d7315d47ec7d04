"""What one model did on a set of labelled images, as arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.evaluation.matching import Matches, match, overlaps
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.verdict import Verdict

FAINT = 0.2
"""Detections under this score are so many that some touch a box by chance."""
_FAINT_IOU = 0.1  # so a faint one must be about that box's place and size


@dataclass(frozen=True, eq=False)
class Evidence:
    """A model's results on labelled images. Each array has a row for each image, and good classes take no part."""

    card: Card
    matches: dict[str, Matches]
    group: NDArray[np.intp]
    defects: NDArray[np.object_]
    """The set of its labelled defect classes."""
    verdict: NDArray[np.str_]
    """As the model's runtime gave it."""
    top_score: NDArray[np.float64]
    """Of its highest defect detection, or 0."""
    top_class: NDArray[np.str_]
    touch_score: dict[str, NDArray[np.float64]]
    """By class, the highest score of a defect detection that touches a box of it. NaN where it has no such box."""
    failed: NDArray[np.bool_]
    """Whether the model could not be run on it at all. A frame that the frame check refuses is no failure."""
    robustness_drop: float | None = None
    latency_ms: float | None = None
    one_class: "Evidence | None" = None
    """The same with all defect classes as one, for a comparison with a class-agnostic model."""

    @classmethod
    def gather(
        cls, examples: Sequence[Example], good_classes: Collection[str], card: Card, inspections: Sequence[Inspection]
    ) -> Self:
        """Hold inspections, with detections down to the lowest score, against the labels and their `good_classes`."""
        found = [inspection.detections.defects(card.good_classes) for inspection in inspections]
        touch_score = _touch_scores(examples, good_classes, found)
        if card.class_agnostic:
            examples = [example.as_one_class(good_classes) for example in examples]
            good_classes = ()
        return cls(
            card,
            {name: matches for name, matches in match(examples, found).items() if name not in good_classes},
            np.unique([example.group for example in examples], return_inverse=True)[1],
            np.array([example.defect_classes(good_classes) for example in examples], object),
            np.array([inspection.verdict for inspection in inspections]),
            np.array([defects.scores[:1].sum() for defects in found], np.float64),
            np.array(["".join(defects.classes[:1]) for defects in found]),
            touch_score,
            np.array([each.verdict == "ERROR" and each.signals is None for each in inspections]),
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
        """The good parts that were not passed. ERROR stops a part as NG does."""
        return ~self.defective & ~self.called("OK")

    @property
    def right(self) -> NDArray[np.bool_]:
        """The good parts that are OK, and the defective ones that are NG with a true class as their top defect."""
        named = [name in truth for name, truth in zip(self.top_class.tolist(), self.defects, strict=True)]
        return np.where(self.defective, self.called("NG") & np.array(named, bool), self.called("OK"))

    def called(self, verdict: Verdict) -> NDArray[np.bool_]:
        return np.asarray(self.verdict == verdict)

    def groups(self, images: NDArray[np.bool_]) -> int:
        return len(np.unique(self.group[images]))

    def expecting(self, classes: Collection[str]) -> Self:
        """Add the defect classes that the data has but these images lack, so that the gate can name them."""
        absent = {name: np.full(len(self), np.nan) for name in classes}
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
            top_class=self.top_class[images],
            touch_score={name: scores[images] for name, scores in self.touch_score.items() if name in kept},
            failed=self.failed[images],
            one_class=None if self.one_class is None else self.one_class.select(images, classes),
        )


def _touch_scores(
    examples: Sequence[Example], good_classes: Collection[str], found: Sequence[Detections]
) -> dict[str, NDArray[np.float64]]:
    names = sorted({name for example in examples for name in example.defect_classes(good_classes)})
    scores = {name: np.full(len(examples), np.nan) for name in names}
    for row, (example, defects) in enumerate(zip(examples, found, strict=True)):
        iou = overlaps(defects.boxes, example)
        touches = np.where(defects.scores[:, None] < FAINT, iou >= _FAINT_IOU, iou > 0)
        by_box = (touches * defects.scores[:, None]).max(0, initial=0)
        for name in example.defect_classes(good_classes):
            scores[name][row] = by_box[example.classes == name].max()
    return scores
