"""Recognising each label file by its content, and handing it to its reader."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from defectflow.data.formats import coco, cvat, labelme, rows, voc, yolo_config
from defectflow.data.formats.documents import load_json, load_xml
from defectflow.data.formats.entry import Entry, LabelError, fold, read_lines
from defectflow.data.formats.paths import ImageIndex, pieces
from defectflow.errors import InputError
from defectflow.results.data import Finding

FORMATS = {"coco": ".json", "labelme": ".json", "voc": ".xml", "cvat": ".xml", "yolo": ".txt", "corners": ".txt"}


@dataclass
class Labels:
    entries: list[Entry] = field(default_factory=list)
    configs: list[yolo_config.Config] = field(default_factory=list)
    other_texts: list[str] = field(default_factory=list)
    """Text files that are named after no image: split lists, notes, or labels whose image is gone."""
    findings: list[Finding] = field(default_factory=list)

    def unreadable(self, source: str, error: LabelError) -> None:
        """Record a file that may cover any image, so that no image can be trusted to be unlabelled."""
        message = f"Labels cannot be read: {error}. Mend or remove it, or choose other labels with data.annotations."
        self.findings.append(Finding("unreadable-annotations", "error", source, message))

    def lost_image(self, source: str, image: str | None = None) -> None:
        message = f"It lists {image:.200}, which is not in the dataset." if image else "No image belongs to this label."
        self.findings.append(Finding("missing-image", "warning", source, message))


def read_labels(root: Path, files: list[str], index: ImageIndex, chosen: str | None) -> Labels:
    """`chosen` is `data.annotations`: a format, or the file, folder or glob whose labels count."""
    labels = Labels()
    texts, broken_configs = [], {}
    for source in files:
        suffix = posixpath.splitext(source)[1].lower()
        if suffix == ".txt" and index.beside(source):
            texts += [source] if _is_chosen(source, chosen) else []
        elif yolo_config.is_config(source):
            try:
                labels.configs.append(yolo_config.read(root, source))
            except LabelError as error:
                broken_configs[source] = error
        elif suffix == ".txt":
            labels.other_texts.append(source)
        elif suffix in (".xml", ".json") and _is_chosen(source, chosen):
            try:
                labels.entries += _read_xml(root, source) if suffix == ".xml" else _read_json(root, source)
            except LabelError as error:
                if index.beside(source):
                    labels.entries.append(Entry(source, suffix[1:], fault=str(error)))
                else:
                    labels.unreadable(source, error)
    for source, cause in broken_configs.items():
        if texts and not any(config.names for config in labels.configs):  # it may be the class list
            labels.unreadable(source, cause)
        else:  # it may as well be a camera's calibration
            labels.findings.append(Finding("unreadable-config", "warning", source, f"Ignored: {cause}."))
    _read_texts(root, texts, labels)
    if chosen and fold(chosen) in FORMATS:
        labels.entries = [entry for entry in labels.entries if entry.fault or entry.format == fold(chosen)]
    if chosen and not labels.entries:
        raise InputError(
            f"data.annotations={chosen} matches no labels. "
            f"Give a file or folder inside the dataset, or one of {', '.join(FORMATS)}."
        )
    return labels


def _is_chosen(source: str, chosen: str | None) -> bool:
    if not chosen:
        return True
    if fold(chosen) in FORMATS:
        return source.lower().endswith(FORMATS[fold(chosen)])
    path, pattern = "/".join(pieces(source)), "/".join(pieces(chosen))
    return f"{path}/".startswith(f"{pattern}/") or fnmatchcase(path, pattern)


def _read_xml(root: Path, source: str) -> Iterable[Entry]:
    tree = load_xml(root / source)
    if tree.tag == "annotation" or tree.find("object/bndbox") is not None:
        return [voc.read(source, tree)]
    return list(cvat.read(source, tree)) if tree.tag == "annotations" else []


def _read_json(root: Path, source: str) -> Iterable[Entry]:
    match document := load_json(root / source):
        case {"shapes": _}:
            return [labelme.read(source, document)]
        case {"images": _, "annotations": _}:
            return list(coco.read(source, document))
    return []


def _read_texts(root: Path, sources: list[str], labels: Labels) -> None:
    folders: dict[str, dict[str, list[rows.Row]]] = defaultdict(dict)
    for source in sources:
        try:
            folders[posixpath.dirname(source)][source] = rows.split_rows(read_lines(root / source))
        except LabelError as error:
            labels.entries.append(Entry(source, "txt", fault=str(error)))
    layout = rows.find_layout(row for folder in folders.values() for file in folder.values() for row in file)
    for folder, files in folders.items():
        try:
            names = yolo_config.names_for(folder, labels.configs)
        except LabelError as error:
            labels.unreadable(folder, error)
            continue
        for source, lines in files.items():
            try:
                labels.entries.append(rows.read(source, lines, layout, names))
            except LabelError as error:
                labels.entries.append(Entry(source, "txt", fault=str(error)))
