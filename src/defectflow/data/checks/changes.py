"""What changed between two dataset versions, and whether the data collapsed."""

from collections import Counter, defaultdict
from dataclasses import replace

import pandas as pd

from defectflow.config.data import DataParams
from defectflow.data.checks.pairs import Boxes, Pair, pair_images
from defectflow.data.checks.relabelling import check_labels
from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.renaming import Renaming
from defectflow.data.splits.assignment import REGROUPED
from defectflow.data.splits.ledger import Ledger
from defectflow.data.tables import Tables
from defectflow.results.data import Finding

_MIN_CLASS_BOXES = 20  # a rarer class may come and go


def compare_versions(before: Ledger, after: Ledger, tables: Tables, params: DataParams) -> None:
    """Add findings on what changed from `before` to `after`. A project's first version has no changes."""
    if before.used.empty:
        return
    former = before.settings
    # Both versions are read under the same names, so that a change of data.classes changes no label.
    renaming = Renaming((former.classes if former else {}) | params.classes)
    before = before.understood(renaming, params.good_classes or ())
    after = after.understood(renaming, params.good_classes or ())
    present = after.rows.head(tables.images.damage.isna().sum())
    pairs = pair_images(before, present)
    tables.findings.append(Finding("changes", "info", None, _describe(before, present, pairs, set(tables.images.file))))

    unreadable = set(tables.images.file[tables.images.fault.notna()])  # these are set aside, by a rule of their own
    chose_others = former is not None and former.annotations != params.annotations
    renamed_folders = (former.folder_labels if former else {}) != params.folder_labels
    comparable = [
        pair
        for pair in pairs
        if pair.before.source is not None
        and pair.after.file not in unreadable
        and not (chose_others and pair.before.source != pair.after.source)
        and not (renamed_folders and pair.before.file == pair.after.file and pair.before.boxes == pair.after.boxes)
    ]
    settled = check_labels(comparable, params, tables.findings)
    if renamed_folders:
        settled += [pair for pair in pairs if pair.before.boxes == pair.after.boxes]
    if not any(finding.rule == REGROUPED for finding in tables.findings):  # or the fall has its cause already
        _find_collapse(_with_labels_of(settled, before), after, pairs, params.max_drop, tables.findings)


def _describe(before: Ledger, present: pd.DataFrame, pairs: list[Pair], files: set[str]) -> str:
    """Count the images and boxes. An image is removed only if it has left the folder."""
    images: Counter[str] = Counter()
    boxes: dict[str, Counter[str]] = defaultdict(Counter)

    def count_boxes(was: Boxes, now: Boxes) -> bool:
        if was == now:
            return False
        differs = False
        for name in was.keys() | now.keys():
            old = set(map(tuple, was.get(name, ())))
            new = set(map(tuple, now.get(name, ())))
            lost = len(was.get(name, ())) - len(old & new)
            gained = len(now.get(name, ())) - len(old & new)
            moved = min(lost, gained)
            boxes[name].update(added=gained - moved, removed=lost - moved, changed=moved)
            differs |= old != new
        return differs

    kept = [pair for pair in pairs if pair.before.used and pair.after.used]
    images["changed"] = sum(
        count_boxes(p.before.boxes, p.after.boxes) or (p.before.digest, p.before.tags) != (p.after.digest, p.after.tags)
        for p in kept
    )
    new = present[present.used.eq(True)].drop([pair.after.row for pair in pairs if pair.after.used])
    images["added"] = len(new)
    for own in new.boxes:
        count_boxes({}, own)

    dropped = before.used.drop(list({pair.before.row for pair in kept}))
    is_there = dropped.index.isin([pair.before.row for pair in pairs]) | dropped.file.isin(files - set(present.file))
    images["removed"] = int((~is_there).sum())
    for own in dropped.boxes[~is_there]:
        count_boxes(own, {})
    images["left out"] = int(is_there.sum())
    images["back in use"] = sum(pair.after.used and not pair.before.used for pair in pairs)

    totals = {"images": images, **{f"{name} boxes": boxes[name] for name in sorted(boxes)}}
    told = [f"{what}: " + ", ".join(f"{n} {how}" for how, n in (+row).items()) for what, row in totals.items() if +row]
    return f"Since the last version: {'; '.join(told) or 'no change'}."


def _with_labels_of(confirmed: list[Pair], before: Ledger) -> Ledger:
    """Return `before` as if it had had the confirmed labels, so that one change needs one confirmation."""
    labels = {pair.before.row: pair.after for pair in confirmed}
    rows = before.rows.copy()
    for column in ("boxes", "tags", "defective") if labels else ():
        values = [getattr(labels[row], column) if row in labels else own for row, own in rows[column].items()]
        rows[column] = pd.Series(values, rows.index, object)
    return replace(before, rows=rows)


def _find_collapse(before: Ledger, after: Ledger, pairs: list[Pair], limit: float, findings: list[Finding]) -> None:
    def box_count(ledger: Ledger, rows: list[int]) -> int:
        return sum(len(own) for boxes in ledger.rows.boxes[rows] for own in boxes.values())

    kept = [pair for pair in pairs if pair.before.used and pair.after.used]
    was = before.class_counts()
    now = after.class_counts()
    has_verdicts = any(before.used.tags)  # or the boxes tell the same
    totals = pd.DataFrame(
        [
            ("images", len(before.used), len(after.used)),
            ("defective images", before.used.defective.sum() * has_verdicts, after.used.defective.sum()),
            ("boxes", was.total(), now.total()),
            (
                "boxes on the images that both versions hold",
                box_count(before, [pair.before.row for pair in kept]),
                box_count(after, [pair.after.row for pair in kept]),
            ),
            *((f"{name} boxes", n, now[name]) for name, n in sorted(was.items()) if n >= _MIN_CLASS_BOXES),
        ],
        columns=["what", "was", "now"],
    ).query("was > 0")
    message = (
        "The number of {what} fell from {was} to {now} since the last version. "
        "If that is intended, run once with --set data.max_drop=1."
    )
    apply_rules(
        totals.assign(fall=1 - totals.now / totals.was),
        [Rule("collapse", "error", "fall", message, high=limit)],
        findings,
    )
