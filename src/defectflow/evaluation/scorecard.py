"""Every figure of a model, and its difference from another model's with a paired interval."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectflow.evaluation.bootstrap import Estimate, estimate_map
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import IOUS
from defectflow.evaluation.paired import RateChange
from defectflow.evaluation.rates import CONFIDENCE, group_shares
from defectflow.results.research import FigureDifference


@dataclass(frozen=True)
class Scorecard:
    """A model's figures on some images. What they cannot measure is left out."""

    precisions: dict[str, Estimate]
    rates: dict[str, NDArray[np.float64]]
    """Of each group, which counts once."""

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        defective = evidence.defective
        counted = {
            "accuracy": (evidence.right, np.ones_like(defective)),
            "escape_rate": (evidence.escaped, defective),
            "overkill_rate": (evidence.overkilled, ~defective),
        }
        rates = {key: group_shares(*images, evidence.group) for key, images in counted.items() if images[1].any()}
        return cls(_precisions(evidence), rates)

    def figures(self) -> dict[str, float]:
        precisions = {key: estimate.value for key, estimate in self.precisions.items()}
        rates = {key: float(shares.mean()) for key, shares in self.rates.items()}
        return {key: value for key, value in precisions.items() if key.startswith("map")} | rates | precisions

    def minus(self, other: Self) -> dict[str, FigureDifference]:
        """Return how each figure differs from that of another model on the same images."""
        changes: dict[str, Estimate | RateChange] = {}
        changes |= {key: own - other.precisions[key] for key, own in self.precisions.items() if key in other.precisions}
        changes |= {key: RateChange(shares - other.rates[key]) for key, shares in self.rates.items()}
        side = (1 + CONFIDENCE) / 2
        return {key: FigureDifference(each.value, each.lower(side), each.upper(side)) for key, each in changes.items()}


def _precisions(evidence: Evidence) -> dict[str, Estimate]:
    levels = list(filter(None, (estimate_map(evidence, level) for level in range(len(IOUS)))))
    if not levels:
        return {}
    map50 = levels[0]
    values = np.mean([estimate.values for estimate in levels], 0)
    resampled = np.mean([estimate.resampled for estimate in levels], 0)
    by_class = {f"ap50 {name}": map50.of(name) for name in map50.classes}
    return {"map50": map50, "map50_95": replace(map50, values=values, resampled=resampled), **by_class}
