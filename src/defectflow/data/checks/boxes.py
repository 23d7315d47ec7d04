"""The rules on boxes and their class names."""

import difflib
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.formats.entry import fold
from defectflow.data.schemas import BOXES, CORNERS
from defectflow.data.tables import Tables
from defectflow.errors import InputError
from defectflow.results.data import Finding

MAX_CLASSES = 1000
_ROUNDING = 0.5  # pixels outside the image that are clipped without a word
_SOUNDS_GOOD = re.compile(
    r"(^|[\W_])(good|ok|okay|gut|合格|良品|正常)($|[\W_\d])"
    r"|^(good|pass|passed|intact|normal|sound|fine|accept(ed|able)?)([\W_]?(part|weld|joint|product|surface)s?)?$"
    r"|^((no|non|not|without)[\W_]?defect\w*|(defect[\W_]?)?free|i\.?o\.?|background)$"
)
_DENIED = re.compile(r"(^|\W|_)(no|not|non|nicht)[\W_]+(good|ok|gut)")

_BOX = "{source}, {where}: the {name} box ({x0:g}, {y0:g}, {x1:g}, {y1:g}) "
_BOX_RULES = (
    Rule("swapped-corners", "info", "extent", _BOX + "has its corners swapped. They were sorted.", low=0),
    Rule("empty-box", "warning", "area", _BOX + "has no area. It was dropped.", low=1e-6),
    Rule("box-far-outside", "warning", "inside", _BOX + "is mostly outside the image. It was dropped.", low=0.5),
    Rule("box-outside", "info", "overhang", _BOX + "is {overhang:.3g} px outside. It was clipped.", high=_ROUNDING),
    Rule("duplicate-box", "info", "repeats", _BOX + "is listed twice. It counts once.", high=0),
)


def unify_names(tables: Tables, known: Collection[str]) -> None:
    """Give names that differ only in case or spaces one spelling: the `known` one, or else the commonest."""
    boxes = tables.boxes
    counts = Counter(boxes["name"])
    if len(counts) > MAX_CLASSES:
        raise InputError(f"The labels hold {len(counts):,} class names, over the limit of {MAX_CLASSES:,}.")
    spelling = {fold(name): name for name in known}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spelling.setdefault(fold(name), " ".join(name.split()))
    unified = {name: spelling[fold(name)] for name in counts}
    names = boxes.drop_duplicates("name").assign(count=lambda t: t["name"].map(counts))
    names["unified"] = [None if unified[name] == name else unified[name] for name in names["name"]]
    message = "{source}, {where}: the class '{name}' ({count} boxes) is read as '{unified}'."
    apply_rules(names, [Rule("class-spelling", "info", "unified", message)], tables.findings)
    BOXES.add(boxes, "name", boxes["name"].map(unified))


def find_good_classes(tables: Tables, setting: tuple[str, ...] | None) -> tuple[str, ...]:
    """Return the classes that `data.good_classes` names, as the dataset spells them."""
    counts = Counter(tables.boxes["name"])
    wanted = {fold(name) for name in setting or ()}
    classes = tables.boxes.drop_duplicates("name").assign(count=lambda t: t["name"].map(counts))
    classes["sounds_good"] = [
        name if setting is None and _SOUNDS_GOOD.search(fold(name)) and not _DENIED.search(fold(name)) else None
        for name in classes["name"]
    ]
    classes["meant"] = [_probably_meant(name, counts) for name in classes["name"]]
    rules = (
        Rule(
            "good-class",
            "error",
            "sounds_good",
            "The class '{name}' has {count} boxes and may mark sound parts, not defects. "
            "Set data.good_classes to the classes that do, or to [] if none does.",
        ),
        Rule("misspelt-class", "warning", "meant", "{source}, {where}: is '{name}' a misspelling of '{meant}'?"),
    )
    apply_rules(classes, rules, tables.findings)
    for name in sorted(wanted - set(map(fold, counts))):
        message = f"data.good_classes names '{name}', but the classes are {', '.join(sorted(counts))}."
        tables.findings.append(Finding("unknown-good-class", "warning", None, message))
    return tuple(sorted(name for name in counts if fold(name) in wanted))


def _probably_meant(name: str, counts: Counter[str]) -> str | None:
    """A commoner class with nearly this name. Names that differ only in their digits are meant to differ."""
    stem = re.sub(r"\d", "", fold(name))
    others = {
        fold(other): other
        for other, count in counts.items()
        if (count, other) > (counts[name], name) and re.sub(r"\d", "", fold(other)) != stem
    }
    return next((others[key] for key in difflib.get_close_matches(fold(name), others, 1, 0.8)), None)


def repair_boxes(tables: Tables) -> pd.DataFrame:
    """Repair the boxes that have one right reading, and drop those that have none. Returns the dropped ones."""
    boxes = tables.boxes[tables.images.damage.isna().to_numpy()[tables.boxes.image]]
    written = boxes[CORNERS].to_numpy().reshape(-1, 2, 2)
    size = tables.images[["width", "height"]].to_numpy()[boxes.image][:, None]
    ordered = np.sort(written, axis=1)
    clipped = ordered.clip(0, size)
    area, visible = (np.diff(corners, axis=1).prod((1, 2)) for corners in (ordered, clipped))
    inside = np.divide(visible, area, out=np.ones_like(area), where=area > 0)

    repaired = boxes.copy()
    repaired[CORNERS] = clipped.reshape(-1, 4)
    measured = boxes.assign(
        extent=np.diff(written, axis=1).min((1, 2)),
        area=area,
        inside=inside,
        overhang=np.abs(ordered - clipped).max((1, 2)) * (inside >= 0.5),
        repeats=repaired.round(2).duplicated(["image", "name", *CORNERS]).astype(int),
    )
    broken = apply_rules(measured, _BOX_RULES, tables.findings)
    dropped = broken["empty-box"] | broken["box-far-outside"]
    tables.boxes = repaired[~dropped & ~broken["duplicate-box"]]
    return boxes[dropped]
