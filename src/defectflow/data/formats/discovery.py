"""Recognising each label file by its content, and handing it to its reader."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from defectflow.data.formats import rows, yolo_config
from defectflow.data.formats.catalogue import FORMATS, SUFFIXES, read_file
from defectflow.data.formats.entry import Entry, LabelError, fold, read_lines
from defectflow.data.formats.paths import ImageIndex, pieces
from defectflow.errors import InputError
from defectflow.results.data import Finding


@dataclass
class Labels:
    """What a dataset's label and config files say, before it is matched to the images."""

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
        """Record a label for an image that the dataset does not hold."""
        message = f"It lists {image:.200}, which is not in the dataset." if image else "No image belongs to this label."
        self.findings.append(Finding("missing-image", "warning", source, message))


def read_labels(root: Path, files: list[str], index: ImageIndex, chosen: str | None) -> Labels:
    """Read the label files among `files`. `chosen` is `data.annotations`: a format, or a file, folder or glob."""
    labels = Labels()
    texts = []
    broken_configs = {}
    suffixes = {format.suffix for format in FORMATS}
    for source in files:
        suffix = posixpath.splitext(source)[1].lower()
        if suffix in suffixes and _is_chosen(source, chosen) and _read_recognised(root, source, suffix, index, labels):
            continue
        if suffix == ".txt" and index.beside(source):
            texts += [source] if _is_chosen(source, chosen) else []
        elif yolo_config.is_config(source):
            try:
                labels.configs.append(yolo_config.read(root, source))
            except LabelError as error:
                broken_configs[source] = error
        elif suffix == ".txt":
            labels.other_texts.append(source)
    for source, cause in broken_configs.items():
        if texts and not any(config.names for config in labels.configs):  # it may be the class list
            labels.unreadable(source, cause)
        else:  # it may as well be a camera's calibration
            labels.findings.append(Finding("unreadable-config", "warning", source, f"Ignored: {cause}."))
    _read_texts(root, texts, labels)
    if chosen and fold(chosen) in SUFFIXES:
        labels.entries = [entry for entry in labels.entries if entry.fault or entry.format == fold(chosen)]
    if chosen and not labels.entries:
        raise InputError(
            f"data.annotations={chosen} matches no labels. "
            f"Give a file or folder inside the dataset, or one of {', '.join(SUFFIXES)}."
        )
    return labels


def _is_chosen(source: str, chosen: str | None) -> bool:
    if not chosen:
        return True
    if fold(chosen) in SUFFIXES:
        return source.lower().endswith(SUFFIXES[fold(chosen)])
    path = "/".join(pieces(source))
    pattern = "/".join(pieces(chosen))
    return f"{path}/".startswith(f"{pattern}/") or fnmatchcase(path, pattern)


def _read_recognised(root: Path, source: str, suffix: str, index: ImageIndex, labels: Labels) -> bool:
    """Add what a file in one of `FORMATS` says, or why it cannot be read. Returns False for any other file."""
    try:
        entries = read_file(root, source, suffix)
    except LabelError as error:
        if index.beside(source):
            labels.entries.append(Entry(source, suffix[1:], fault=str(error)))
        else:
            labels.unreadable(source, error)
        return True
    labels.entries += entries or []
    return entries is not None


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
