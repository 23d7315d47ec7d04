"""Recognising each label file by its content, and handing it to its reader."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from defectflow.data.cache import remembered
from defectflow.data.formats import yolo_config
from defectflow.data.formats.catalogue import FORMATS, SUFFIXES, Parsed, cache_kind, parse, suffix_of
from defectflow.data.formats.clutter import is_known_clutter
from defectflow.data.formats.entry import Entry, LabelError, fold
from defectflow.data.formats.paths import ImageIndex, bare_name, pieces, stem
from defectflow.data.formats.texts import read_texts
from defectflow.results.data import Finding
from defectflow.runtime.images import is_image

_READ_ONE_BY_ONE = {suffix for format in FORMATS for suffix in format.suffixes}
_MANY = 3
_NO_FORMAT = "it is in no format that is read"
_WHAT_TO_DO = {
    **dict.fromkeys((".zip", ".7z", ".rar", ".tar", ".gz", ".tgz"), "it is an archive, so unpack it"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as .xlsx or .csv"),
    **dict.fromkeys(
        (".csv", ".tsv", ".xlsx"),
        "no row names its columns, as 'file, class, xmin, ymin, xmax, ymax' or 'file, verdict' do",
    ),
}


@dataclass
class Labels:
    """What a dataset's label and config files say, before it is matched to the images."""

    entries: list[Entry] = field(default_factory=list)
    configs: list[yolo_config.Config] = field(default_factory=list)
    other_texts: list[str] = field(default_factory=list)
    """Text files that are named after no image: split lists, notes, or labels whose image is gone."""
    chosen: set[str] = field(default_factory=set)
    """The files that `data.annotations` lets count."""
    not_understood: dict[str, str] = field(default_factory=dict)
    """Why each file could not be read. It may label any image."""
    lost: dict[str, str] = field(default_factory=dict)
    """The names of missing images on which a label may mark a defect, and that label's file."""
    findings: list[Finding] = field(default_factory=list)

    def stop(self, source: str, cause: str) -> None:
        """Record a file without which other labels would be misread."""
        message = f"Labels cannot be read: {cause}. Mend or remove it, or choose other labels with data.annotations."
        self.findings.append(Finding("unreadable-annotations", "error", source, message))

    def doubt_orphans(self, orphans: Iterable[str], matched: Iterable[str]) -> None:
        """Take a folder in which many labels find no image, and none does, for one that names its images otherwise.

        Both arguments have a label's file for each image that it labels.
        """
        counts = Counter(orphans)
        folders = Counter(map(posixpath.dirname, counts.elements()))
        understood = set(matched) if counts else set()
        homes = set(map(posixpath.dirname, understood))
        for source, count in counts.items():
            folder = posixpath.dirname(source)
            if (count >= _MANY and source not in understood) or (folders[folder] >= _MANY and folder not in homes):
                self.not_understood.setdefault(source if count >= _MANY else folder or ".", "its labels fit no image")

    def lost_image(self, source: str, image: str | None = None, is_good: bool = False) -> None:
        """Record a label for an image that the dataset does not hold. Without `image`, the file is named after it."""
        if not is_good:
            self.lost[bare_name(image or stem(source))] = source
        message = f"It lists {image:.200}, which is not in the dataset." if image else "No image belongs to this label."
        self.findings.append(Finding("missing-image", "warning", source, message))

    def ambiguous_image(self, source: str, images: Sequence[str]) -> None:
        """Record a label that fits several images equally well."""
        message = f"Its label fits both {images[0]} and {images[1]}. Rename one, or give their paths."
        self.findings.append(Finding("ambiguous-image", "error", source, message))


def read_labels(root: Path, files: list[str], index: ImageIndex, chosen: str | None) -> Labels:
    """Read `files`, which are no images. `chosen` is `data.annotations`: a format, or a file, folder or glob."""
    labels = Labels(chosen={file for file in files if is_chosen(file, chosen)})
    beside = {file for file in files if suffix_of(file) == ".txt" and index.beside(file)}
    prose = {file for file in files if suffix_of(file) == ".txt" and file not in beside and is_known_clutter(file)}
    documents = [file for file in sorted(labels.chosen - beside - prose) if suffix_of(file) in _READ_ONE_BY_ONE]
    parsed = dict(zip(documents, remembered(cache_kind("labels"), root, documents, parse), strict=True))
    texts = []
    broken_configs = {}
    for source in files:
        entries, fault = parsed.get(source, Parsed())
        if source in beside:
            texts += [source] if source in labels.chosen else []
        elif entries is not None:
            labels.entries += entries
        elif is_known_clutter(source):
            continue
        elif yolo_config.is_config(source) and not fault:
            try:
                _read_config(root, source, labels)
            except LabelError as error:
                broken_configs[source] = str(error)
        elif suffix_of(source) == ".txt" and not fault:
            labels.other_texts.append(source)
        elif source in labels.chosen:
            _record_unread(source, fault, index, labels)
    for source, cause in broken_configs.items():
        if texts and not any(config.names for config in labels.configs):  # it may be the class list
            labels.stop(source, cause)
        else:  # it may as well be a camera's calibration
            labels.findings.append(Finding("unreadable-config", "warning", source, f"Ignored: {cause}."))
    from_texts, unnamed = read_texts(root, texts, labels.configs)
    labels.entries += from_texts
    for folder, cause in unnamed.items():
        labels.stop(folder, cause)
    if chosen and fold(chosen) in SUFFIXES:
        labels.entries = [entry for entry in labels.entries if entry.fault or entry.format == fold(chosen)]
    return labels


def is_chosen(source: str, chosen: str | None) -> bool:
    """Tell whether `data.annotations` lets a label file count."""
    if not chosen:
        return True
    if fold(chosen) in SUFFIXES:
        return source.lower().endswith(SUFFIXES[fold(chosen)])
    path = "/".join(pieces(source))
    pattern = "/".join(pieces(chosen))
    return f"{path}/".startswith(f"{pattern}/") or fnmatchcase(path, pattern)


def _read_config(root: Path, source: str, labels: Labels) -> None:
    config = yolo_config.read(root, source)
    if any(is_image(word) for name in config.names.values() for word in re.split(r"[\s,;]", name)):
        labels.not_understood[source] = "it lists images, not classes; give it as a table with a header"
    elif config.names or config.splits or config.keypoint_values:
        labels.configs.append(config)
    elif suffix_of(source) in (".yaml", ".yml") and source in labels.chosen:
        labels.not_understood[source] = "it names no classes and no splits"


def _record_unread(source: str, fault: str | None, index: ImageIndex, labels: Labels) -> None:
    """A broken file that is named after an image is that image's label. Any other file may be anyone's."""
    has_image = bool(index.beside(source))
    suffix = suffix_of(source)
    if fault and has_image:
        labels.entries.append(Entry(source, suffix[1:], fault=fault))
        return
    labels.not_understood[source] = fault or _WHAT_TO_DO.get(suffix, _NO_FORMAT)
    if has_image:
        labels.entries.append(Entry(source, suffix[1:], fault=labels.not_understood[source], pending=True))
