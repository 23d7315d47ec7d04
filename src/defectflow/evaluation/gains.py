"""What one recipe gains over another, with an interval that is paired both by seed and by image."""

import math
import posixpath
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from defectflow.data.examples import Example
from defectflow.evaluation.bootstrap import Estimate, estimate_map
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.matching import IOUS
from defectflow.evaluation.metrics import AP75
from defectflow.evaluation.rates import CONFIDENCE
from defectflow.results.research import IN_FOLDER, FigureDifference

_MOST_FOLDERS = 12  # more are lots or single parts, and no kinds of scene
_SIDE = (1 + CONFIDENCE) / 2


def precisions(evidence: Evidence, examples: Sequence[Example]) -> dict[str, Estimate]:
    """Estimate a model's mAP50, AP75 and mAP50-95, and its mAP50 in each folder if the examples lie in a few."""
    levels = [estimate for level in range(len(IOUS)) if (estimate := estimate_map(evidence, level))]
    if not levels:
        return {}
    overall = {"map50": levels[0], "ap75": levels[AP75], "map50_95": _mean(levels)}
    by_folder = {name: estimate_map(evidence.select(np.array(rows))) for name, rows in _folders(examples).items()}
    labelled = {IN_FOLDER + name: estimate for name, estimate in by_folder.items() if estimate}
    return overall | (labelled if len(labelled) > 1 else {})


def gain(own: Sequence[Estimate], other: Sequence[Estimate]) -> FigureDifference:
    """Subtract two recipes' estimates, one for each of at least two seeds, on the same images.

    Other seeds would give another difference, and so would other images. Student's interval covers the first and
    the bootstrap the second, and the two reaches are combined by square-and-add.
    """
    differences = [mine - theirs for mine, theirs in zip(own, other, strict=True)]
    seeds = len(differences)
    by_seeds = stdtrit(seeds - 1, _SIDE) * statistics.stdev(each.value for each in differences) / math.sqrt(seeds)
    mean = _mean(differences)
    low = mean.value - math.hypot(by_seeds, mean.value - mean.lower(_SIDE))
    high = mean.value + math.hypot(by_seeds, mean.upper(_SIDE) - mean.value)
    return FigureDifference(mean.value, max(low, -1.0), min(high, 1.0))


def _mean(estimates: Sequence[Estimate]) -> Estimate:
    values = np.mean([each.values for each in estimates], 0)
    return replace(estimates[0], values=values, resampled=np.mean([each.resampled for each in estimates], 0))


def _folders(examples: Sequence[Example]) -> dict[str, list[int]]:
    """The examples' rows by their folder, which is named from where the folders part."""
    folders = [posixpath.dirname(example.file) for example in examples]
    shared = posixpath.commonpath(folders)
    rows = defaultdict(list)
    for row, folder in enumerate(folders):
        rows[folder.removeprefix(shared).lstrip("/") or "."].append(row)
    return dict(sorted(rows.items())) if 1 < len(rows) <= _MOST_FOLDERS else {}
