"""What changed between two dataset versions, and whether the data collapsed."""

from collections import Counter, defaultdict

import pandas as pd

from defectflow.data.findings import Finding
from defectflow.data.ledger import Ledger
from defectflow.data.rules import Rule, judge

_MIN_CLASS_BOXES = 20  # a rarer class may come and go


def compare_versions(before: Ledger, after: Ledger, max_drop: float, findings: list[Finding]) -> None:
    """A changed box was moved or resized within its image. A project's first version has no changes."""
    if before.used.empty:
        return
    old = dict(zip(before.used.digest, before.used.boxes, strict=True))
    kept = set(after.used.digest)
    replaced = {file: d for file, d in zip(before.used.file, before.used.digest, strict=True) if d not in kept}
    images: Counter[str] = Counter()
    boxes: dict[str, Counter[str]] = defaultdict(Counter)
    on_shared = [0, 0]

    def count(was: dict[str, list[str]], now: dict[str, list[str]]) -> bool:
        differs = False
        for name in was.keys() | now.keys():
            lost, gained = (len(set(a.get(name, ())) - set(b.get(name, ()))) for a, b in ((was, now), (now, was)))
            moved = min(lost, gained)
            boxes[name].update(added=gained - moved, removed=lost - moved, changed=moved)
            differs |= bool(lost or gained)
        return differs

    for file, digest, now in zip(after.used.file, after.used.digest, after.used.boxes, strict=True):
        was = old.pop(digest if digest in old else replaced.get(file), None)
        differs = count(was or {}, now)
        if was is None:
            images["added"] += 1
        else:
            images["changed"] += differs or file in replaced
            on_shared = [n + sum(map(len, side.values())) for n, side in zip(on_shared, (was, now), strict=True)]
    for was in old.values():
        count(was, {})
    images["removed"] = len(old)

    totals = {"images": images, **{f"{name} boxes": boxes[name] for name in sorted(boxes)}}
    told = [f"{what}: " + ", ".join(f"{n} {how}" for how, n in (+row).items()) for what, row in totals.items() if +row]
    findings.append(Finding("changes", "info", None, f"Since the last version: {'; '.join(told) or 'no change'}."))
    _find_collapse(before, after, on_shared, max_drop, findings)


def _find_collapse(before: Ledger, after: Ledger, on_shared: list[int], limit: float, findings: list[Finding]) -> None:
    was, now = before.class_counts(), after.class_counts()
    totals = pd.DataFrame(
        [
            ("images", len(before.used), len(after.used)),
            ("boxes", was.total(), now.total()),
            ("boxes on the images that both versions hold", *on_shared),
            *((f"{name} boxes", n, now[name]) for name, n in sorted(was.items()) if n >= _MIN_CLASS_BOXES),
        ],
        columns=["what", "was", "now"],
    ).query("was > 0")
    message = (
        "The number of {what} fell from {was} to {now} since the last version. "
        "If that is intended, run once with --set data.max_drop=1."
    )
    judge(
        totals.assign(fall=1 - totals.now / totals.was),
        [Rule("collapse", "error", "fall", message, high=limit)],
        findings,
    )
