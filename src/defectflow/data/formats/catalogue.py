"""The table of label formats. A new format is a reader in this package, and a row here."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from defectflow.data.cache import code_digest
from defectflow.data.formats import coco, cvat, label_studio, labelme, sheets, table, voc
from defectflow.data.formats.documents import parse_json, parse_xml
from defectflow.data.formats.entry import Entry, LabelError, read_label

Document = TypeVar("Document")


@dataclass(frozen=True)
class LabelFormat(Generic[Document]):
    """A format whose files are recognised and read one by one. `load` and `read` raise LabelError for a bad file."""

    name: str
    """As `data.annotations` and each `Entry` give it."""
    suffixes: tuple[str, ...]
    load: Callable[[bytes], Document]
    recognises: Callable[[Document], bool]
    read: Callable[[str, Document], Iterable[Entry]]
    """Takes the file's path in the dataset and its document, and gives an entry for each image that it covers."""


FORMATS: tuple[LabelFormat[Any], ...] = (
    LabelFormat("coco", (".json",), parse_json, coco.recognises, coco.read),
    LabelFormat("coco", (".json",), parse_json, coco.is_results, lambda *_: ()),
    LabelFormat("labelme", (".json",), parse_json, labelme.recognises, labelme.read),
    LabelFormat("label-studio", (".json",), parse_json, label_studio.recognises, label_studio.read),
    LabelFormat(
        "label-studio", (".csv", ".tsv"), sheets.parse_text, label_studio.recognises_table, label_studio.read_table
    ),
    LabelFormat("voc", (".xml",), parse_xml, voc.recognises, voc.read),
    LabelFormat("cvat", (".xml",), parse_xml, cvat.recognises, cvat.read),
    LabelFormat("table", (".csv", ".tsv", ".tab", ".txt"), sheets.parse_text, table.recognises, table.read),
    LabelFormat("table", (".xlsx", ".xlsm"), sheets.parse_workbook, table.recognises, table.read),
)
"""The first format that recognises a file reads it."""

SUFFIXES = {
    name: tuple(suffix for format in FORMATS if format.name == name for suffix in format.suffixes)
    for name in (format.name for format in FORMATS)
} | {"yolo": (".txt",), "corners": (".txt",), "masks": ()}
"""The suffixes of every format's files. The last three are no rows of `FORMATS`: no single file tells them."""


class Parsed(NamedTuple):
    """What came of reading one file."""

    entries: Sequence[Entry] | None = None
    """None if no format recognises the file."""
    fault: str | None = None


def suffix_of(file: str) -> str:
    """Return a file's suffix, in lower case."""
    return posixpath.splitext(file)[1].lower()


def cache_kind(name: str) -> str:
    """Name a kind of parsed result in the cache, so that it changes with the readers' code."""
    return f"{name} {code_digest('data/formats/*.py', 'data/verdicts.py', 'data/origin.py')}"


def parse(root: Path, source: str) -> Parsed:
    """Read a label file in the first format that recognises it. The result depends only on its path and bytes."""
    suffix = suffix_of(source)
    documents = {}
    try:
        data = read_label(root / source)
        for format in FORMATS:
            if suffix not in format.suffixes:
                continue
            if format.load not in documents:
                documents[format.load] = format.load(data)
            if format.recognises(documents[format.load]):
                return Parsed(list(format.read(source, documents[format.load])))
    except LabelError as error:
        return Parsed(fault=str(error))
    return Parsed()
