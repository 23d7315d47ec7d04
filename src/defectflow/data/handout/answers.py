"""The labels that people have given the images of handouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from defectflow.config.data import DataParams
from defectflow.data.checks.images import SET_ASIDE
from defectflow.data.examples import Example
from defectflow.data.folders import is_folder
from defectflow.data.formats.catalogue import SUFFIXES, suffix_of
from defectflow.data.lot import LotSource
from defectflow.data.lot_reading import NothingLabelledError
from defectflow.data.origin import origin_of
from defectflow.errors import InputError
from defectflow.results.data import Finding


@dataclass(frozen=True)
class Answer:
    """What a person has said of one image."""

    example: Example
    good_classes: tuple[str, ...]
    is_bare: bool
    """Whether it is a verdict alone, from a table or a folder, so that the lack of a box says nothing."""


def read_answers(folder: Path, params: DataParams, spelling: Sequence[str] = ()) -> dict[str, Answer]:
    """Read the handed-out images in and below `folder` that a person has labelled, by the keys of their origins.

    Class names take on the letter case and spacing of those in `spelling`. A label that cannot be used, or a file
    that is not understood, is an InputError: it must not pass for an answer that is still to come.
    """
    # The settings about the project's own files say nothing of a handout.
    own: dict[str, object] = {"annotations": None, "folder_labels": {}, "group_by": None, "unlabelled": "skip"}
    try:
        lot = LotSource(folder, params.model_copy(update=own), spelling=tuple(spelling)).read()
    except NothingLabelledError as nothing:
        _require_usable(nothing.findings, folder)
        return {}
    _require_usable(lot.findings, folder)
    sources = {each.file: each.source or "" for each in lot.files}
    answers = [Answer(each, lot.good_classes, _is_bare(each, sources[each.file])) for each in lot.examples]
    origins = [(origin_of(file), row) for file, row in lot.rows().items()]
    return {origin.key: answers[row] for origin, row in origins if origin}


def _is_bare(example: Example, source: str) -> bool:
    return not len(example.boxes) and (is_folder(source) or suffix_of(source) in SUFFIXES["table"])


def _require_usable(findings: Sequence[Finding], folder: Path) -> None:
    faults = [str(finding) for finding in findings if finding.rule in (*SET_ASIDE, "unknown-file")]
    if faults:
        raise InputError("\n  ".join([f"Some labels in {folder} cannot be used. Mend or remove them:", *faults[:10]]))
