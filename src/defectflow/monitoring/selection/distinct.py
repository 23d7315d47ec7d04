"""Keeping copies out of a choice of images, as validation knows them: also turned, flipped, relit or encoded again."""

import statistics
from collections.abc import Sequence

import numpy as np

from defectflow.data.splits.likeness import Likeness, compare
from defectflow.data.splits.poses import DESCRIPTION, WEAK_MATCH, best_poses, describe, upright_poses
from defectflow.monitoring.selection.assessment import Assessment

_TRIES = 3  # poses that are compared, the most promising first
_SAMPLED_PAIRS = 15
_OTHER_SCORE = 0.2


class DistinctImages:
    """A growing set of images from `pool`, which must be in a random order. It admits no copy of one that it holds."""

    def __init__(self, pool: Sequence[Assessment]) -> None:
        self._images: list[Assessment] = []
        self._descriptions = b""
        pairs = list(zip(pool[: 2 * _SAMPLED_PAIRS : 2], pool[1::2], strict=False))
        usual = [_closest(first, [second], describe(second.thumbnail))[0] for first, second in pairs]
        self._usual = statistics.median_low(usual) if len(usual) == _SAMPLED_PAIRS else Likeness.NONE
        """How alike any two images of this product are."""

    def admit(self, image: Assessment) -> bool:
        """Add an image unless it is a copy, and tell whether it was added."""
        likeness, twin = _closest(image, self._images, self._descriptions)
        if twin and likeness > self._usual:
            return False
        # Where all parts look alike, only the model may tell a defect that is too small for a thumbnail.
        if twin and likeness >= Likeness.CLOSE and abs(image.top_score - twin.top_score) < _OTHER_SCORE:
            return False
        self._images.append(image)
        self._descriptions += describe(image.thumbnail)
        return True


def _closest(image: Assessment, others: list[Assessment], described: bytes) -> tuple[Likeness, Assessment | None]:
    """The one among `others` that an image is most like, and how much. `described` has their descriptions."""
    descriptions = np.frombuffer(described + describe(image.thumbnail), DESCRIPTION)
    pairs = np.column_stack([np.arange(len(others)), np.full(len(others), len(others))]).astype(np.int32)
    closest: tuple[Likeness, Assessment | None] = (Likeness.NONE, None)
    for poses in (upright_poses(descriptions["layout"], pairs), best_poses(descriptions["spectra"], pairs)):
        for match, row, _, degrees, flipped in poses[np.argsort(-poses[:, 0])[:_TRIES]].tolist():
            other = others[int(row)]
            likeness = compare(other.thumbnail, image.thumbnail, degrees, bool(flipped)) if match >= WEAK_MATCH else 0
            if likeness > closest[0]:
                closest = (Likeness(likeness), other)
            if likeness >= Likeness.CLOSE and abs(image.top_score - other.top_score) < _OTHER_SCORE:
                return Likeness(likeness), other
    return closest
