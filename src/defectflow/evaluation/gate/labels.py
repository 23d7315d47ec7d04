"""Telling whether a candidate wins through labels that changed, such as two swapped class names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.data.formats.entry import fold
from defectflow.evaluation.gate.comparison import Comparison
from defectflow.evaluation.gate.limits import floors_and_caps
from defectflow.evaluation.matching import overlaps
from defectflow.evaluation.metrics import Metrics

_SAME_BOX_IOU = 0.5


@dataclass(frozen=True)
class LabelChanges:
    """How the test's labels differ from those in the champion's own dataset."""

    known: NDArray[np.bool_]
    """The images that its dataset had."""
    changed: NDArray[np.bool_]
    """Those of them whose boxes or classes are others now."""

    @classmethod
    def between(cls, before: Sequence[Example], now: Sequence[Example]) -> Self:
        """Find each image of `now` in `before`: by its pixels or, if it was saved anew, by its path or name."""
        by_key: dict[tuple[int, str], list[Example]] = {}
        for example in before:
            for key in _keys(example) if example.split else ():
                by_key.setdefault(key, []).append(example)
        earlier = [next((by_key[key] for key in _keys(example) if key in by_key), []) for example in now]
        changed = [
            bool(matches) and not any(_same_labels(match, example) for match in matches)
            for matches, example in zip(earlier, now, strict=True)
        ]
        return cls(np.array([bool(matches) for matches in earlier]), np.array(changed))

    def doubts(self, comparison: Comparison) -> list[str]:
        """Say why the comparison may show the change of labels, and not a better model. Empty if it does not."""
        if not self.changed.any():
            return []

        def failures(images: NDArray[np.bool_]) -> set[str]:
            checks = floors_and_caps(Metrics(comparison.champion.select(np.flatnonzero(images))), comparison.params)
            return {check.name for check in checks if check.passed is False}

        changed = f"the {self.changed.sum()} test images whose labels have changed since the champion was trained"
        everywhere = failures(np.ones_like(self.known))
        if (everywhere & failures(self.known)) - failures(self.known & ~self.changed):
            return [f"The champion fails a floor or cap only on {changed}. Check that the new labels are right."]
        without = comparison.on(np.flatnonzero(~self.changed))
        if comparison.reasons_to_replace() and not (without.has_common_ground and without.reasons_to_replace()):
            return [f"It would be promoted only because of {changed}. Check that the new labels are right."]
        return []


def _keys(example: Example) -> list[tuple[int, str]]:
    """What an image is known by, the surest first."""
    return list(enumerate([example.digest, example.file, example.original or example.file.rsplit(".", 1)[0]]))


def _same_labels(before: Example, now: Example) -> bool:
    """A box that was only nudged or resized with its image, or a name in another case, is the same."""
    old, new = ([fold(name) for name in example.classes.tolist()] for example in (before, now))
    if Counter(old) != Counter(new) or bool(before.tags) != bool(now.tags):
        return False
    scale = np.array([now.width / before.width, now.height / before.height] * 2, np.float32)
    same_place = overlaps(before.boxes * scale, now) >= _SAME_BOX_IOU
    return bool((same_place & np.equal.outer(np.array(old, str), np.array(new, str))).any(0).all())
