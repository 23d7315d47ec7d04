"""All that a dataset's files say of its photos."""

from dataclasses import dataclass
from pathlib import Path

from defectflow.data.formats.catalogue import SUFFIXES
from defectflow.data.formats.declared import declared_splits
from defectflow.data.formats.discovery import Labels, is_chosen, read_labels
from defectflow.data.formats.entry import Entry, fold
from defectflow.data.formats.masks import pair_masks, read_masks
from defectflow.data.formats.pairing import pair_entries
from defectflow.data.formats.paths import ImageIndex
from defectflow.data.formats.pictures import Pictures
from defectflow.data.formats.resemblance import resembling
from defectflow.data.formats.review import Reviews, keep_reviewed
from defectflow.errors import InputError
from defectflow.results.data import Finding

Entries = dict[str, list[Entry]]
"""The entries of each photo that has any."""


@dataclass(frozen=True)
class Unread:
    """What may be labels, and gave none. How much it matters depends on which photos are left without a label."""

    files: dict[str, str]
    """Why each file was not understood. It may label any photo."""
    doubts: Entries
    """The files that refer to a photo without labelling it."""


@dataclass(frozen=True)
class Annotations:
    """What the files of a dataset say of each photo."""

    entries: Entries
    splits: dict[str, set[str]]
    reviews: Reviews
    unread: Unread
    findings: list[Finding]


def read_annotations(root: Path, pictures: Pictures, chosen: str | None) -> Annotations:
    """Read every kind of label file. `chosen` is the setting `data.annotations`."""
    index = ImageIndex(pictures.photos)
    labels = read_labels(root, pictures.others, index, chosen)
    entries: Entries = {}
    doubts: Entries = {}
    for photo, own in pair_entries(labels, index).items():
        for entry in own:
            # A text file that gives no boxes may be a note, but a broken XML or JSON label is a label.
            (doubts if entry.pending or entry.format == "txt" else entries).setdefault(photo, []).append(entry)
    _add_masks(root, pictures, index, labels, entries, chosen)
    if chosen and not (entries or labels.entries or labels.not_understood):
        raise InputError(
            f"data.annotations={chosen} matches no labels. "
            f"Give a file or folder inside the dataset, or one of {', '.join(SUFFIXES)}."
        )
    splits = declared_splits(root, labels, index, entries)
    reviews = keep_reviewed(root, pictures, entries)
    for photo, name in resembling((photo for photo in pictures.photos if photo not in entries), labels.lost):
        fault = f"it labels '{name:.200}', which is not there and may be this image under another name"
        doubts.setdefault(photo, []).append(Entry(labels.lost[name], "", fault=fault, pending=True))
    habits = dict.fromkeys((entry.source, entry.habit) for entry in labels.entries if entry.habit)
    findings = [
        *labels.findings,
        *(Finding("label-habit", "warning", source, habit) for source, habit in habits),
        *(
            Finding("preview-image", "info", file, "Left out: it is a preview and no photo.")
            for file in pictures.previews
        ),
    ]
    return Annotations(entries, splits, reviews, Unread(labels.not_understood, doubts), findings)


def _add_masks(
    root: Path, pictures: Pictures, index: ImageIndex, labels: Labels, entries: Entries, chosen: str | None
) -> None:
    """Shapes win over masks, but a label without any does not: CVAT's VOC export has its polygons only as masks."""
    is_format = fold(chosen or "") == "masks"
    masks = {mask: paths for mask, paths in pictures.masks.items() if is_format or is_chosen(mask, chosen)}
    needed = {
        photo: own
        for photo, own in pair_masks(masks, index, labels).items()
        if not any(entry.boxes or entry.fault for entry in entries.get(photo, ()))
    }
    for photo, entry in read_masks(root, needed, labels).items():
        entries[photo] = [entry, *(other for other in entries.get(photo, ()) if other.tags)]
