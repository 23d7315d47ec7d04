"""Groups: the images that show one picture or one physical part, and so must share a split."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.origin import unmarked
from defectflow.data.schemas import IMAGES
from defectflow.data.tables import Tables
from defectflow.results.data import Finding, Severity

_JOINED_BY = ("digest", "part", "original", "picture")
_NAMED = 5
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

    picture = {digest: number for number, digests in enumerate(tables.copies.result()) for digest in digests}
    readable = images[images.damage.isna()].assign(picture=lambda table: table.digest.map(picture))
    IMAGES.add(images, "group", _groups(readable).reindex(images.index, fill_value=""))

    usable = readable[readable.reason.isna()]
    boxed = usable[usable.defective].groupby("picture").file.first()
    good = usable[~usable.defective]
    apply_rules(good.assign(boxed_twin=good.picture.map(boxed)), [_LOOKALIKE], tables.findings)
    distinct = usable.drop_duplicates("digest").dropna(subset="picture")
    copies: dict[int, list[str]] = defaultdict(list)
    for number, file in zip(distinct.picture, distinct.file, strict=True):
        copies[number].append(file)
    for first, *others in copies.values():
        if others:
            shown = ", ".join(others[:_NAMED]) + (f" and {len(others) - _NAMED} more" if len(others) > _NAMED else "")
            message = f"It shows the same picture or part as {shown}. They form one group."
            tables.findings.append(Finding("near-copies", "info", first, message))


def _groups(images: pd.DataFrame) -> "pd.Series[str]":
    """For each image, the least digest among those that anything joins it with."""
    rows = pd.Series(np.arange(len(images)), images.index)
    firsts = pd.concat(rows.groupby(images[key], sort=False).transform("first").dropna() for key in _JOINED_BY)
    links = coo_array((np.ones(len(firsts)), (rows[firsts.index], firsts.astype(int))), (len(images),) * 2)
    joined = pd.Series(connected_components(links, directed=False)[1], images.index)
    return images.digest.sort_values().groupby(joined).transform("first")


def part_key(file: str, pattern: re.Pattern[str]) -> str | None:
    """Return what the pattern's groups capture in a path, or all that it matches if it has none."""
    match = pattern.search(unmarked(file))
    return ("/".join(filter(None, match.groups())) or match[0] or None) if match else None


def _keys(files: "pd.Series[str]", pattern: re.Pattern[str]) -> list[str | None]:
    return [part_key(file, pattern) for file in files]
