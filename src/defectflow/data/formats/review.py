"""Keeping only the labels that a person stands behind. A tool's export of untouched pre-labels looks like any other."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow.data.formats.documents import load_json
from defectflow.data.formats.entry import Entry
from defectflow.data.formats.pictures import Pictures
from defectflow.data.handout.items import MANIFEST_FILE, Manifest
from defectflow.data.origin import REVIEWED, Origin, Role, origin_of
from defectflow.data.verdicts import verdict_named
from defectflow.results import from_json

Boxes = NDArray[np.float64]
"""[n, 4] as x0, y0, x1, y1."""

_KEEP_COORDINATES = ("labelme", "cvat")
"""The formats in which a box that nobody has moved comes back as it went out."""
_UNMOVED = 1.0  # pixels
_ADVICE = {
    "labelme": f"its flag '{REVIEWED}' is not ticked in {{source}}",
    "cvat": f"it lacks the tag '{REVIEWED}' in {{source}}",
    "label-studio": "{source} does not show that anybody submitted its task; export the project as JSON",
}
_OTHER_FORMAT = "{source} cannot tell a reviewed label from a pre-label; export as the handout's README.md says"


@dataclass
class Reviews:
    """The origins of a dataset's labels."""

    roles: dict[str, Role] = field(default_factory=dict)
    """How each photo that was handed out for labelling was chosen."""
    waiting: set[str] = field(default_factory=set)
    """The photos that no person has labelled yet. The one entry of each has the cause as its fault."""


def keep_reviewed(root: Path, pictures: Pictures, entries: dict[str, list[Entry]]) -> Reviews:
    """Take out of `entries` what no person has confirmed, for handed-out photos and where a file says so itself."""
    reviews = Reviews()
    proposed = _proposed_boxes(root, pictures.others)
    for photo in pictures.photos:
        own = entries.get(photo, [])
        names = (photo, *(entry.image for entry in own if entry.sidecar and entry.image))
        origin = next(filter(None, map(origin_of, names)), None)
        if origin:
            reviews.roles[photo] = origin.role
            boxes = proposed.get(origin, np.empty((0, 4)) if origin.role == "shadow" else None)
            kept = list(filter(None, (_confirmed_part(entry, boxes) for entry in own)))
        elif any(entry.reviewed is False for entry in own):
            kept = [entry for entry in own if entry.reviewed is not False]
        else:
            continue
        if not kept:
            reviews.waiting.add(photo)
        entries[photo] = kept or [_waiting(photo, own)]
    return reviews


def _proposed_boxes(root: Path, files: Sequence[str]) -> dict[Origin | None, Boxes]:
    """The pre-labels that the manifests list. Without its manifest, an image needs an explicit mark of review."""
    proposed = {}
    for file in files:
        if file.rpartition("/")[2] == MANIFEST_FILE:
            with suppress(ValueError, TypeError, AttributeError):
                for image in from_json(Manifest, load_json(root / file)).images:
                    corners = np.array([each.box for each in image.prelabels], float)
                    proposed[origin_of(image.name)] = corners.reshape(len(corners), 4)
    return proposed


def _confirmed_part(entry: Entry, proposed: Boxes | None) -> Entry | None:
    """What a person has said in an entry of a handed-out photo: all of it, only a verdict, or nothing."""
    if entry.reviewed or (entry.fault and entry.reviewed is None):
        return entry
    if proposed is not None and _is_redrawn(entry, proposed):
        return entry
    if entry.tags and (entry.format == "table" or any(map(verdict_named, entry.tags))):
        return replace(entry, boxes=())
    return None


def _is_redrawn(entry: Entry, proposed: Boxes) -> bool:
    """Whether a person has drawn, moved or deleted a box. Another class proves nothing, as all are renamed at once."""
    if not len(proposed):
        return bool(entry.boxes)
    if not entry.boxes:  # elsewhere than in the pre-labels' own file, they may just never have been loaded
        return entry.format == "labelme" and entry.reviewed is False
    if entry.format not in _KEEP_COORDINATES:
        return False
    drawn = np.array([box.corners for box in entry.boxes])
    return _has_other(drawn, proposed) or _has_other(proposed, drawn)


def _has_other(boxes: Boxes, known: Boxes) -> bool:
    return any(np.abs(known - box).max(1).min() > _UNMOVED for box in boxes)


def _waiting(photo: str, unconfirmed: list[Entry]) -> Entry:
    if not unconfirmed:
        return Entry(photo, "", fault="it was handed out, and no label has come back")
    first = unconfirmed[0]
    return Entry(first.source, first.format, fault=_ADVICE.get(first.format, _OTHER_FORMAT).format(source=first.source))
