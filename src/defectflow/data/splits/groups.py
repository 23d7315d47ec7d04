"""Groups: the images that show one picture or one physical part, and so must share a split."""

import re

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.schemas import IMAGES
from defectflow.data.splits.copies import find_copies
from defectflow.data.tables import Tables
from defectflow.results.data import Finding, Severity

_SIBLING = re.compile(r"([^/]+)\.rf\.\w+\.\w+$")
_RENAMED_SIBLING = re.compile(r"([^/]+?)(?:\.rf\.\w+|[._-][0-9a-f]{32})\.\w+$")
_LOOKALIKE = Rule(
    "unboxed-lookalike",
    "warning",
    "boxed_twin",
    "It is labelled as good, but seems to show the same part as {boxed_twin}, which is not. Is a defect missed?",
)


def group_images(tables: Tables, group_by: str | None) -> None:
    """Add the columns `part`, from `data.group_by`; `original`, a Roboflow export's source photo; and `group`."""
    images = tables.images
    IMAGES.add(images, "part", _keys(images.file, re.compile(group_by)) if group_by else None)
    IMAGES.add(images, "original", _keys(images.file, _RENAMED_SIBLING if tables.from_roboflow else _SIBLING))
    missed = images.part.isna()
    if group_by and missed.any():
        message = f"data.group_by names no part in the paths of {missed.sum()} images, such as this one."
        severity: Severity = "error" if missed.all() else "warning"
        tables.findings.append(Finding("group-by", severity, images.file[missed].iloc[0], message))

    readable = images[images.damage.isna()]
    distinct = readable.drop_duplicates("digest").sort_values("digest").index
    pictures = [distinct[sorted(members)] for members in find_copies([tables.thumbnails[row] for row in distinct])]
    joined = DisjointSet(images.index)
    for key in ("digest", "part", "original"):
        for row, first in readable.index.to_series().groupby(readable[key]).transform("first").dropna().items():
            joined.merge(row, int(first))
    for members in pictures:
        for row in members:
            joined.merge(members[0], row)
    IMAGES.add(images, "group", images.digest.sort_values().groupby(joined.__getitem__).transform("first"))

    picture = pd.Series({images.digest[row]: k for k, rows in enumerate(pictures) for row in rows}, dtype=object)
    usable = images[images.reason.isna()].assign(picture=lambda table: table.digest.map(picture))
    boxed = usable[usable.defective].groupby("picture").file.first()
    good = usable[~usable.defective]
    apply_rules(good.assign(boxed_twin=good.picture.map(boxed)), [_LOOKALIKE], tables.findings)
    for _, files in usable.drop_duplicates("digest").groupby("picture").file:
        if len(files) > 1:
            shown = ", ".join(files.iloc[1:6]) + (f" and {len(files) - 6} more" if len(files) > 6 else "")
            message = f"It shows the same picture or part as {shown}. They form one group."
            tables.findings.append(Finding("near-copies", "info", files.iloc[0], message))


def part_key(file: str, pattern: re.Pattern[str]) -> str | None:
    """Return what the pattern's groups capture in a path, or all that it matches if it has none."""
    match = pattern.search(file)
    return ("/".join(filter(None, match.groups())) or match[0] or None) if match else None


def _keys(files: "pd.Series[str]", pattern: re.Pattern[str]) -> list[str | None]:
    return [part_key(file, pattern) for file in files]
