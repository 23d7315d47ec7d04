"""Every figure of a model with its resamples, so that the difference of two has a paired interval."""

import numpy as np

from defectflow.evaluation.bootstrap import Estimate, group_rate, precisions, resample
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import IOUS


def estimates(evidence: Evidence) -> dict[str, Estimate]:
    """What the images cannot measure is left out. In a rate, each group counts once."""
    weights, defective = resample(evidence.group), evidence.defective
    (map50, by_class), *stricter = (precisions(evidence, weights, level) for level in range(len(IOUS)))
    means = [map50, *(mean for mean, _ in stricter)]
    value, resampled = np.mean([m.value for m in means]), np.mean([m.resampled for m in means], 0)
    found = {
        "map50": map50,
        "map50_95": Estimate(float(value), resampled, map50.groups),
        "accuracy": group_rate(evidence, evidence.right, np.ones_like(defective), weights),
        "escape_rate": group_rate(evidence, evidence.escaped, defective, weights),
        "overkill_rate": group_rate(evidence, evidence.overkilled, ~defective, weights),
        **{f"ap50 {name}": ap for name, ap in by_class.items()},
    }
    return {key: estimate for key, estimate in found.items() if estimate.groups}
