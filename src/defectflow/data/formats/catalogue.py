"""The table of label formats. A new format is a reader in this package, and a row here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from defectflow.data.formats import coco, cvat, labelme, voc
from defectflow.data.formats.documents import load_json, load_xml
from defectflow.data.formats.entry import Entry

Document = TypeVar("Document")


@dataclass(frozen=True)
class LabelFormat(Generic[Document]):
    """A format whose files are recognised and read one by one. `load` and `read` raise LabelError for a bad file."""

    name: str
    """As `data.annotations` and each `Entry` give it."""
    suffix: str
    load: Callable[[Path], Document]
    recognises: Callable[[Document], bool]
    read: Callable[[str, Document], Iterable[Entry]]
    """Takes the file's path in the dataset and its document, and gives an entry for each image that it covers."""


FORMATS: tuple[LabelFormat[Any], ...] = (
    LabelFormat("coco", ".json", load_json, coco.recognises, coco.read),
    LabelFormat("labelme", ".json", load_json, labelme.recognises, labelme.read),
    LabelFormat("voc", ".xml", load_xml, voc.recognises, voc.read),
    LabelFormat("cvat", ".xml", load_xml, cvat.recognises, cvat.read),
)
"""The first format that recognises a file reads it."""

SUFFIXES = {format.name: format.suffix for format in FORMATS} | {"yolo": ".txt", "corners": ".txt"}
"""The suffix of every format. The last two are no rows of `FORMATS`: only all text files together tell them apart."""


def read_file(root: Path, source: str, suffix: str) -> list[Entry] | None:
    """Read a label file that has this suffix, or return None if no format recognises it."""
    documents = {}
    for format in FORMATS:
        if format.suffix != suffix:
            continue
        if format.load not in documents:
            documents[format.load] = format.load(root / source)
        if format.recognises(documents[format.load]):
            return list(format.read(source, documents[format.load]))
    return None
