"""The gate's figures and bounds on a lot, and on each of its subfolders."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from defectflow.evaluation.bootstrap import estimate_map
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.rates import CONFIDENCE, Rate, rate, upper_bound
from defectflow.results.audit import Bounds, Figures, FolderFigures, Tally

MAX_FOLDERS = 500
_MOST_BOOTSTRAPS = 40  # with more folders, each is too small for a bound of mAP to be worth its time


def figures(evidence: Evidence, bound_map: bool = True) -> Figures:
    """Compute a model's figures, with the bounds that the gate gives them."""
    metrics = Metrics(evidence)
    map50 = estimate_map(evidence) if bound_map else None
    bounds = Bounds(
        map50=map50.lower(CONFIDENCE) if map50 else None,
        accuracy=1 - metrics.mistakes.bound if metrics.mistakes else None,
        escape_rate=_bound(metrics.escapes),
        overkill_rate=_bound(metrics.overkill),
        review_rate=_bound(metrics.review),
        miss_rate={name: _bound(misses) for name, misses in metrics.misses.items()},
    )
    counts = Tally(
        defective=int(evidence.defective.sum()),
        good=int((~evidence.defective).sum()),
        escapes=int(evidence.escaped.sum()),
        false_alarms=int(evidence.overkilled.sum()),
        parts=len(np.unique(evidence.group)),
        verdicts=dict(sorted(Counter(evidence.verdict.tolist()).items())),
    )
    return Figures(metrics.figures(), bounds, counts)


def _bound(measured: Rate | None) -> float | None:
    return measured.bound if measured else None


def subfolders(rows: Mapping[str, int]) -> dict[str, NDArray[np.intp]]:
    """Return the rows in and below each folder, given each file's row.

    A folder that holds no more than its one subfolder is passed over. Levels go from the top down for as long as they
    make at most `MAX_FOLDERS`.
    """
    members: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for file, row in rows.items():
        folders = tuple(file.split("/")[:-1])
        for depth in range(1, len(folders) + 1):
            members[folders[:depth]].add(row)
        if not folders:
            members[(".",)].add(row)
    if members.keys() == {(".",)}:
        return {}
    wrappers = {path[:-1] for path, own in members.items() if len(own) == len(members.get(path[:-1], ()))}
    paths = sorted(members.keys() - wrappers, key=len)
    if len(paths) > MAX_FOLDERS:
        paths = [path for path in paths if len(path) < len(paths[MAX_FOLDERS])]
    return {"/".join(path): np.array(sorted(members[path]), np.intp) for path in sorted(paths)}


def folder_figures(evidence: Evidence, folders: Mapping[str, NDArray[np.intp]]) -> list[FolderFigures]:
    """Compute the figures of each folder, and mark the rates that are clearly above those of the rest."""
    confidence = 1 - (1 - CONFIDENCE) / (2 * max(len(folders), 1))
    mistakes = {
        "escape_rate": (evidence.escaped, evidence.defective),
        "overkill_rate": (evidence.overkilled, ~evidence.defective),
    }
    found = []
    for folder, rows in folders.items():
        inside = np.isin(np.arange(len(evidence)), rows)
        stands_out = []
        for key, (wrong, among) in mistakes.items():
            here = rate(wrong, among & inside, evidence.group)
            elsewhere = rate(wrong, among & ~inside, evidence.group)
            if here and elsewhere and _is_clearly_higher(here, elsewhere, confidence):
                stands_out.append(key)
        own = figures(evidence.select(rows), bound_map=len(folders) <= _MOST_BOOTSTRAPS)
        found.append(FolderFigures(own.test, own.bounds, own.counts, folder, stands_out))
    return found


def _is_clearly_higher(first: Rate, second: Rate, confidence: float) -> bool:
    """By Newcombe's square-and-add bound on the difference of two rates."""
    below = first.by_group - first.at_least(confidence)
    above = upper_bound(second.by_group, second.groups, confidence) - second.by_group
    return first.by_group - second.by_group > math.hypot(below, above)
