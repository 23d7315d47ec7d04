"""What one model did on a set of labelled images, as arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.data.parts import Part
from defectflow.evaluation.matching import Matches, match
from defectflow.runtime import Card, Inspection


@dataclass(frozen=True)
class Evidence:
    """Each array has a row for each image."""

    card: Card
    matches: dict[str, Matches]
    group: NDArray[np.intp]
    defects: NDArray[np.object_]
    """The set of its labelled defect classes."""
    top_score: NDArray[np.float64]
    """Of its highest defect detection, or 0."""
    top_class: NDArray[np.str_]
    failed: NDArray[np.bool_]
    """Whether its verdict was ERROR."""
    robustness_drop: float | None = None
    latency_ms: float | None = None
    one_class: "Evidence | None" = None
    """The same with all defect classes as one, for a comparison with a class-agnostic model."""

    @classmethod
    def gather(
        cls, parts: Sequence[Part], good_classes: Collection[str], card: Card, inspections: Sequence[Inspection]
    ) -> Self:
        """`good_classes` are the dataset's. `inspections` list detections down to the lowest score."""
        if card.class_agnostic:
            parts, good_classes = [part.as_one_class(good_classes) for part in parts], ()
        tops = [inspection.detections.defects(card.good_classes)[:1] for inspection in inspections]
        return cls(
            card,
            match(parts, [inspection.detections for inspection in inspections]),
            np.unique([part.group for part in parts], return_inverse=True)[1],
            np.array([part.defect_classes(good_classes) for part in parts], object),
            np.array([top.scores.sum() for top in tops], np.float64),
            np.array(["".join(top.classes) for top in tops]),
            np.array([inspection.verdict == "ERROR" for inspection in inspections]),
        )

    def __len__(self) -> int:
        return len(self.group)

    @property
    def defective(self) -> NDArray[np.bool_]:
        return self.defects.astype(bool)

    @property
    def flagged(self) -> NDArray[np.bool_]:
        return self.top_score >= self.card.threshold

    @property
    def escaped(self) -> NDArray[np.bool_]:
        return self.defective & ~self.flagged

    @property
    def overkilled(self) -> NDArray[np.bool_]:
        return ~self.defective & self.flagged

    @property
    def right(self) -> NDArray[np.bool_]:
        """A good part is right when it is OK; a defective one, when its top defect names a true class."""
        named = np.array(
            [name in truth for name, truth in zip(self.top_class.tolist(), self.defects, strict=True)], bool
        )
        return np.where(self.defective, self.flagged & named, ~self.flagged)

    def groups(self, images: NDArray[np.bool_]) -> int:
        return len(np.unique(self.group[images]))

    def select(self, images: NDArray[np.intp], classes: Collection[str] | None = None) -> Self:
        """The evidence from these images and, for AP, these classes."""
        return replace(
            self,
            matches={name: m.select(images) for name, m in self.matches.items() if classes is None or name in classes},
            group=self.group[images],
            defects=self.defects[images],
            top_score=self.top_score[images],
            top_class=self.top_class[images],
            failed=self.failed[images],
        )
