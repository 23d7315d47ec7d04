"""The rule that stops a run when many images that were there before have other labels now."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from defectflow.config.data import DataParams
from defectflow.data.checks.pairs import ROUNDING, Boxes, Labelling, Pair
from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.examples import ONE_CLASS
from defectflow.data.formats.entry import fold
from defectflow.results.data import Finding

_MANY = ((3, 1 / 3), (5, 0.1), (100, 0.0))
"""Changed images are many from this count on, if they are also over this share."""
_SAME_PLACE = 0.5  # IoU
_NAMED = 4
_RULE = Rule(
    "changed-labels",
    "error",
    "scope",
    "The labels of {scope} have changed since the last version, this one among them. {changes}. If that is "
    "a mistake, such as a reordered class list or a faulty export, restore the labels. If it is intended, confirm "
    "this change, once: defectflow run --set data.confirm_labels={code}",
)


@dataclass(frozen=True)
class LabelChange:
    """A box or a tag that was added, lost or given another class."""

    was: str | None
    """The class, or None for a new box."""
    now: str | None
    """The class, or None for a lost box."""
    is_verdict: bool = False
    """Whether it is a tag of the whole image, and no box."""

    def __str__(self) -> str:
        if self.is_verdict:
            return f"from {self.was or 'good'} to {self.now or 'good'}"
        if self.was is None:
            return f"{self.now} added"
        return f"{self.was} lost" if self.now is None else f"from {self.was} to {self.now}"


def check_labels(pairs: list[Pair], params: DataParams, findings: list[Finding]) -> list[Pair]:
    """Add an error if many of `pairs` have changed labels. Returns those whose change the user has confirmed."""
    compared = [(pair, _changes(pair.before, pair.after)) for pair in pairs]
    changed = [(pair, boxes) for pair, boxes in compared if boxes]
    if not changed:
        return []
    labels = ([p.after.digest, p.before.boxes, p.after.boxes, p.before.tags, p.after.tags] for p, _ in changed)
    summary = sorted(json.dumps(label, sort_keys=True) for label in labels)
    code = hashlib.sha256("".join(summary).encode()).hexdigest()[:8]
    if params.confirm_labels == code:
        message = f"The changed labels of {len(changed)} images are confirmed."
        findings.append(Finding("confirmed-labels", "info", None, message))
        return [pair for pair, _ in changed]
    if params.max_drop == 1:  # which accepts any loss of boxes
        changed = [(pair, boxes) for pair, boxes in changed if any(box.now or box.is_verdict for box in boxes)]

    totals = Counter(scope for pair in pairs for scope in _scopes(pair, [*pair.before.boxes, *pair.before.tags]))
    hit: dict[str, list[Pair]] = {}
    for pair, boxes in changed:
        for scope in _scopes(pair, [box.was for box in boxes if box.was]):
            hit.setdefault(scope, []).append(pair)
    many = [scope for scope, own in hit.items() if _are_many(len(own), totals[scope])]
    if many:
        scope = max(many, key=lambda scope: len(hit[scope]))
        commonest = Counter(box for _, boxes in changed for box in boxes).most_common(_NAMED)
        facts = {
            "file": hit[scope][0].after.file,
            "scope": f"{len(hit[scope])} of the {totals[scope]} {scope}",
            "changes": _describe(commonest),
            "code": code,
        }
        apply_rules(pd.DataFrame([facts]), [_RULE], findings)
    return []


def _describe(counted: list[tuple[LabelChange, int]]) -> str:
    told = {
        title: ", ".join(f"{count} {change}" for change, count in counted if change.is_verdict == is_verdict)
        for title, is_verdict in (("Boxes", False), ("Verdicts", True))
    }
    return ". ".join(f"{title}: {changes}" for title, changes in told.items() if changes)


def _scopes(pair: Pair, classes: list[str]) -> list[str]:
    """Name the sets of images that `pair` counts in, so that a small one is not lost in a large dataset."""
    if not pair.before.boxes and not pair.before.tags:
        return ["labelled images", "images without boxes"]
    return ["labelled images", *(f"images with {name}" for name in sorted(set(classes)))]


def _are_many(changed: int, total: int) -> bool:
    return any(changed >= count and changed > share * total for count, share in _MANY)


def _same_place(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Tell for each pair of boxes, as [first, second], whether they mark one thing."""
    rows = first[:, None]
    shared = (np.minimum(rows[..., 2:], second[:, 2:]) - np.maximum(rows[..., :2], second[:, :2])).clip(min=0).prod(2)
    areas = (rows[..., 2:] - rows[..., :2]).prod(2) + (second[:, 2:] - second[:, :2]).prod(1)
    return np.asarray((shared > _SAME_PLACE * (areas - shared)) | (np.abs(rows - second).max(2) <= ROUNDING))


def _changes(before: Labelling, after: Labelling) -> list[LabelChange]:
    """List what differs between two labels. First boxes or a class that bear out a verdict change nothing."""
    if not (before.boxes or before.tags or after.defective):
        return []
    if before.tags and after.defective:
        lost = sorted(set(before.tags).difference(after.tags, [ONE_CLASS]))
        new = sorted(set(after.tags).difference(before.tags, [ONE_CLASS]))
        return [LabelChange(was, now, is_verdict=True) for was, now in zip(lost, new, strict=False)]
    verdicts = [LabelChange(tag, None, is_verdict=True) for tag in before.tags]
    verdicts += [LabelChange(None, tag, is_verdict=True) for tag in after.tags if not before.defective]
    return verdicts + _box_changes(before.boxes, after.boxes)


def _box_changes(before: Boxes, after: Boxes) -> list[LabelChange]:
    """List the boxes that are lost, new or of another class. One that was only adjusted is none of these."""
    if before == after:
        return []
    old = Counter((name, tuple(box)) for name, boxes in before.items() for box in boxes)
    new = Counter((name, tuple(box)) for name, boxes in after.items() for box in boxes)
    was = list((old - new).elements())
    now = list((new - old).elements())
    same_place = _same_place(*(np.array([box for _, box in side], float).reshape(-1, 4) for side in (was, now)))
    same_class = np.equal.outer(*(np.array([fold(name) for name, _ in side], object) for side in (was, now)))
    rows, columns = linear_sum_assignment(same_place * (1 + 2 * same_class), maximize=True)
    partners = {row: column for row, column in zip(rows, columns, strict=True) if same_place[row, column]}

    changes = [LabelChange(was[row][0], now[col][0]) for row, col in partners.items() if not same_class[row, col]]
    changes += [LabelChange(box[0], None) for row, box in enumerate(was) if row not in partners]
    matched = set(partners.values())
    return changes + [LabelChange(None, box[0]) for column, box in enumerate(now) if column not in matched]
