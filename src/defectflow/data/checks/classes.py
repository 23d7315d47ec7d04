"""The rules on class names, in boxes and in tags: their spelling, their new names, and which are no defects."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.formats.entry import fold
from defectflow.data.renaming import Renaming
from defectflow.data.schemas import BOXES, CORNERS, TAGS
from defectflow.data.tables import Tables
from defectflow.data.verdicts import verdict_named
from defectflow.errors import InputError
from defectflow.results.data import Finding

MAX_CLASSES = 1000
_SOUNDS_GOOD = re.compile(
    r"(^|[\W_])(good|ok|okay|gut|合格|良品|正常)($|[\W_\d])"
    r"|^(good|pass|passed|intact|normal|sound|fine|accept(ed|able)?)([\W_]?(part|weld|joint|product|surface)s?)?$"
    r"|^((no|non|not|without)[\W_]?defect\w*|(defect[\W_]?)?free|i\.?o\.?|background)$"
)
_DENIED = re.compile(r"(^|\W|_)(no|not|non|nicht)[\W_]+(good|ok|gut)")


def unify_names(tables: Tables, known: Collection[str]) -> None:
    """Give names that differ only in case or spaces one spelling: the `known` one, or else the commonest."""
    names = _classes(tables.boxes, tables.tags)
    if len(names) > MAX_CLASSES:
        raise InputError(f"The labels hold {len(names):,} class names, over the limit of {MAX_CLASSES:,}.")
    spelling = {fold(name): name for name in known}
    for name in names.sort_values(["count", "name"], ascending=[False, True])["name"]:
        spelling.setdefault(fold(name), " ".join(name.split()))
    unified = {name: spelling[fold(name)] for name in names["name"]}
    names["unified"] = [None if unified[name] == name else unified[name] for name in names["name"]]
    message = "{source}, {where}: the class '{name}' ({count} {unit}) is read as '{unified}'."
    apply_rules(names, [Rule("class-spelling", "info", "unified", message)], tables.findings)
    BOXES.add(tables.boxes, "name", tables.boxes["name"].map(unified))
    TAGS.add(tables.tags, "name", [unified.get(name, name) for name in tables.tags["name"]])


def rename_classes(tables: Tables, setting: Mapping[str, str | None]) -> None:
    """Apply `data.classes`, and keep the tables as they were in `as_written`."""
    tables.as_written = replace(tables)
    if not setting:
        return
    counts = Counter([*tables.boxes["name"], *tables.tags["name"]])
    present = {fold(name): name for name in counts}
    for name, new in setting.items():
        if fold(name) in present:
            outcome = f"are read as '{new}'" if new else "are ignored"
            message = f"The {counts[present[fold(name)]]} labels of the class '{present[fold(name)]}' {outcome}."
            tables.findings.append(Finding("renamed-class", "info", None, message))
        elif fold(new or "") not in present:  # or the files have the new name by now, and the champion the old one
            nearest = difflib.get_close_matches(fold(name), present, 1, 0)
            advice = f" Did you mean '{present[nearest[0]]}'?" if nearest else ""
            message = f"data.classes names '{name}', which no label has.{advice}"
            tables.findings.append(Finding("unknown-class", "warning", None, message))

    renaming = Renaming(setting)

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        names = table["name"].map({name: renaming.of_label(name) for name in set(table["name"])})
        return table.assign(name=names.astype(object)).dropna(subset="name")

    boxes = renamed(tables.boxes)
    tables.boxes = boxes[~boxes.round(2).duplicated(["image", "name", *CORNERS])]
    tables.dropped = renamed(tables.dropped)
    tables.tags = renamed(tables.tags)


def find_good_classes(tables: Tables, setting: tuple[str, ...] | None) -> tuple[str, ...]:
    """Return the classes that `data.good_classes` names, as the dataset spells them."""
    classes = _classes(pd.concat([tables.boxes, tables.dropped]), tables.tags)
    counts = Counter(dict(zip(classes["name"], classes["count"], strict=True)))
    wanted = {fold(name) for name in setting or ()}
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
            "The class '{name}' has {count} {unit} and may mark sound parts, not defects. "
            "Set data.good_classes to the classes that do, or to [] if none does.",
        ),
        Rule("misspelt-class", "warning", "meant", "{source}, {where}: is '{name}' a misspelling of '{meant}'?"),
    )
    apply_rules(classes, rules, tables.findings)
    for name in sorted(wanted - set(map(fold, counts))):
        message = f"data.good_classes names '{name}', but the classes are {', '.join(sorted(counts))}."
        tables.findings.append(Finding("unknown-good-class", "warning", None, message))
    return tuple(sorted(name for name in counts if fold(name) in wanted))


def _classes(boxes: pd.DataFrame, tags: pd.DataFrame) -> pd.DataFrame:
    """A row for each name: its first label, and their `count`. A tag that is a plain verdict names no class."""
    named = tags[tags["name"].map(verdict_named).isna()].assign(where="the whole image", unit="images")
    columns = ["file", "source", "where", "name", "unit"]
    labels = pd.concat([boxes.assign(unit="boxes")[columns], named[columns]], ignore_index=True)
    return labels.assign(count=labels.groupby("name").file.transform("size")).drop_duplicates("name")


def _probably_meant(name: str, counts: Counter[str]) -> str | None:
    """A commoner class with nearly this name. Names that differ only in their digits are meant to differ."""
    stem = re.sub(r"\d", "", fold(name))
    others = {
        fold(other): other
        for other, count in counts.items()
        if (count, other) > (counts[name], name) and re.sub(r"\d", "", fold(other)) != stem
    }
    return next((others[key] for key in difflib.get_close_matches(fold(name), others, 1, 0.8)), None)
