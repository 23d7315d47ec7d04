"""The rules on images: which can be used, and why the others cannot."""

import posixpath
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectflow.config.data import DataParams
from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.checks.unread import advice_on_unlabelled
from defectflow.data.folders import is_folder
from defectflow.data.schemas import IMAGES
from defectflow.data.splits.ledger import Ledger
from defectflow.data.tables import Tables
from defectflow.data.verdicts import verdict_named
from defectflow.results.data import Finding

SET_ASIDE = ("unreadable-image", "unreadable-label", "no-usable-box", "conflicting-copies", "conflicting-verdicts")
"""The reasons that count towards `data.max_set_aside`."""

_RULES = (
    Rule("unreadable-image", "warning", "damage", "Set aside: {damage}."),
    Rule("unreviewed", "warning", "waiting", "Left out until a person has labelled it: {fault}."),
    Rule("unreadable-label", "warning", "broken", "Set aside, because its label {source} is unusable: {fault}."),
    Rule(
        "rival-annotations",
        "error",
        "rival",
        "{source} and {rival} label it differently. Set data.annotations to the file, folder or format to use.",
    ),
    Rule(
        "lost-label",
        "error",
        "lost",
        "It was defective in the last version and has no label now, which neither data.unlabelled=good nor a "
        "good folder covers. Restore its label, or give it an empty one if the part is good.",
    ),
    Rule("unlabelled", "error", "unanswered", "No label file or entry covers it. {advice}"),
    Rule(
        "named-defective",
        "error",
        "named",
        "It has no label, and its name says that it is defective, which data.unlabelled=good does not cover. "
        "Label it, or move it to a folder named NG or OK.",
    ),
    Rule("conflicting-verdicts", "warning", "disputed", "Set aside: {disputed}."),
    Rule("no-usable-box", "warning", "emptied", "Set aside: its boxes were dropped, and it is no good part."),
    Rule("listed-twice", "warning", "also_in", "It is declared for {also_in} as well as {declared}, which wins."),
)
_CONFLICT = Rule(
    "conflicting-copies",
    "warning",
    "opposite",
    "Set aside: it is identical to {opposite}, but only {boxed} has a defect.",
)


def screen_images(tables: Tables, good_classes: tuple[str, ...], params: DataParams, ledger: Ledger) -> None:
    """Add the columns `defective`, and `reason` for each image that cannot be used."""
    images = tables.images

    def has_defect_among(boxes: pd.DataFrame) -> NDArray[np.bool_]:
        return images.index.isin(boxes.image[~boxes["name"].isin(good_classes)])

    IMAGES.add(images, "defective", has_defect_among(tables.boxes) | has_defect_among(tables.tags))
    unlabelled = images.source.isna() & images.damage.isna()
    was_defective = ledger.recall(images, "defective").eq(True)
    assumed_good = unlabelled & (params.unlabelled == "good")
    is_labelled_elsewhere = images.digest.isin(images.digest[images.source.notna() & images.fault.isna()])
    measured = images.assign(
        waiting=images.fault.where(images.awaits_review & ~is_labelled_elsewhere),
        broken=images.fault.mask(images.awaits_review),
        advice=advice_on_unlabelled(tables),
        lost=images.file.where(was_defective & (assumed_good | _fell_back_on_folder(images, ledger))),
        unanswered=images.file.where(unlabelled & ~images.unsorted & (params.unlabelled is None)),
        named=images.file.where(_named_defective(images.file, assumed_good & ~images.unsorted)),
        emptied=images.file.where(has_defect_among(tables.dropped) & ~images.defective),
    )
    unusable = apply_rules(measured, _RULES, tables.findings).drop(columns="listed-twice")
    unusable["unreviewed"] |= images.awaits_review
    unusable["unlabelled"] |= unlabelled & (images.unsorted | (params.unlabelled == "skip"))
    IMAGES.add(images, "reason", unusable.idxmax(axis=1).where(unusable.any(axis=1)))

    usable = images[images.reason.isna()]
    first_files = usable.groupby(["digest", "defective"], sort=False).file.first()
    opposite = first_files.reindex(pd.MultiIndex.from_arrays([usable.digest, ~usable.defective])).to_numpy()
    compared = usable.assign(opposite=opposite, boxed=usable.file.where(usable.defective, opposite))
    conflicts = apply_rules(compared, [_CONFLICT], tables.findings)[_CONFLICT.name]
    images.loc[usable.index[conflicts], "reason"] = _CONFLICT.name

    unlabelled &= ~images.unsorted | (params.unlabelled == "skip")
    if params.unlabelled and unlabelled.any():
        new = (unlabelled & ledger.recall(images, "file").isna()).sum()
        outcome = "are assumed to be good parts" if params.unlabelled == "good" else "are skipped"
        message = f"{unlabelled.sum()} unlabelled images {outcome}; {new} of them are new."
        tables.findings.append(Finding(f"unlabelled-{params.unlabelled}", "info", None, message))


def _named_defective(files: "pd.Series[str]", among: "pd.Series[bool]") -> NDArray[np.bool_]:
    """Mark those `among` the files that are named like `0412_NG.png`, unless all have such a word, as a title."""

    def is_named(file: str) -> bool:
        return any(verdict_named(word) == "NG" for word in re.split(r"[\W_]+", posixpath.basename(file)))

    named = [] if all(map(is_named, files)) else list(filter(is_named, files[among]))
    return files.isin(named).to_numpy()


def _fell_back_on_folder(images: pd.DataFrame, ledger: Ledger) -> NDArray[np.bool_]:
    """Mark the images that had a label file where they lie, and are now good only by their folder."""
    sources = dict(zip(ledger.used.file, ledger.used.source, strict=True))
    rows = zip(images.file, images.source, images.defective, strict=True)
    return np.array(
        [is_folder(now) and not bad and file in sources and not is_folder(sources[file]) for file, now, bad in rows],
        bool,
    )
