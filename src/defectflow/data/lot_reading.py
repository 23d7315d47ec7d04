"""From a folder to a lot. It is apart from the record, since it needs validation's heavy libraries."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.formats.entry import fold
from defectflow.data.lot import COPY, Lot, LotFile, LotSource
from defectflow.data.splits.ledger import Ledger
from defectflow.data.tables import Tables
from defectflow.data.validation import examples_of, screened
from defectflow.errors import InputError
from defectflow.results.data import Finding

_UNUSED_NAME = ("unknown-good-class", "unknown-class", "unknown-folder")
_ABOUT_ONE_IMAGE = ("unlabelled", "rival-annotations")


class NothingLabelledError(InputError):
    """No image of a lot has a label that can be used."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = findings


def read_lot(source: LotSource) -> Lot:
    """Read and validate a lot, without changing it. Raises InputError if it is unclear what its labels say."""
    tables, good_classes = screened(source.root, source.params, Ledger())
    images = tables.images
    splits = images.declared
    if source.ledger and source.ledger.exists():
        splits = Ledger.load(source.ledger).recall(images, "home")
    chosen = splits.eq(source.split) if source.split else pd.Series(True, images.index)
    if not chosen.any():
        declared = " and ".join(sorted(set(splits.dropna()))) or "no split"
        raise InputError(f"{source.root} has no {source.split} split: it declares {declared}.")
    others = set(images.file[~chosen])
    findings = [each for each in tables.findings if _matters(each, source, others)]
    _require_no_errors(findings, has_labels=bool(images.source.notna().any()))

    twins = _twins(tables, images[chosen & images.reason.isna()])
    images.loc[twins.index, "reason"] = COPY
    images["split"] = pd.Series("test", images.index, object).where(chosen & images.reason.isna())
    spelling = {fold(name): name for name in source.spelling}
    examples = [_respelt(example, spelling) for example in examples_of(tables) if example.split]
    if not examples:
        cause = next((f" {each}" for each in findings if each.severity == "warning"), "")
        message = f"{source.root} has no image with a usable label, so there is nothing to score.{cause}"
        raise NothingLabelledError(message, findings)
    table = images[["file", "source", "reason"]].assign(is_readable=images.damage.isna(), split=splits, twin=twins)
    files = [LotFile(**row) for row in table.astype(object).where(table.notna(), None).to_dict("records")]  # type: ignore[arg-type]
    good_classes = tuple(spelling.get(fold(name), name) for name in good_classes)
    return Lot(source.root, source.split, examples, files, good_classes, findings)


def _matters(finding: Finding, source: LotSource, others: set[str]) -> bool:
    """Tell whether a finding bears on the lot. `others` are the images of other splits."""
    if finding.rule in _UNUSED_NAME:
        return not any(f"names '{name}'" in finding.message for name in source.optional)
    # An error may be about a whole class or setting, and name an image only as an example.
    return finding.file not in others or (finding.severity == "error" and finding.rule not in _ABOUT_ONE_IMAGE)


def _require_no_errors(findings: list[Finding], has_labels: bool) -> None:
    try:
        Dataset([], (), findings).require_no_errors()
    except InputError as error:
        advice = "Give a setting as --set data.KEY=VALUE."
        if not has_labels:
            advice += " If the labels lie outside this folder, give the folder that holds both, and --split."
        raise InputError(f"{error}\n{advice}") from error


def _twins(tables: Tables, usable: pd.DataFrame) -> "pd.Series[str]":
    """For each surplus copy, the file that counts. That is the one with the most boxes, as in a test split."""
    boxes = tables.boxes.image.value_counts().reindex(usable.index, fill_value=0)
    ranked = usable.assign(boxes=boxes).sort_values("boxes", ascending=False, kind="stable")
    first = ranked.groupby("digest").file.transform("first")
    return first[first != ranked.file]


def _respelt(example: Example, spelling: dict[str, str]) -> Example:
    classes = [spelling.get(fold(name), name) for name in example.classes.tolist()]
    tags = tuple(spelling.get(fold(name), name) for name in example.tags)
    return replace(example, classes=np.array(classes, np.str_), tags=tags)
