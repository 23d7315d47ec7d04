"""Finding the image that each entry is about, and never a mere namesake of one that is missing."""

from collections import defaultdict

from defectflow.data.formats.discovery import Labels
from defectflow.data.formats.entry import Entry
from defectflow.data.formats.paths import ImageIndex, before_upload, common_tail, pieces, telling
from defectflow.data.verdicts import verdict_named

Pair = tuple[Entry, list[str]]
"""An entry and the images that fit it."""


def pair_entries(labels: Labels, index: ImageIndex) -> dict[str, list[Entry]]:
    """Find the entries of each image. A label file's own name counts for more than the name written inside it."""
    pairs = [(entry, index.beside(entry.source, entry.image) if entry.sidecar else []) for entry in labels.entries]
    covered = {(images[0], entry.format) for entry, images in pairs if images}
    pairs = [
        (entry, images or [image for image in _by_written_name(entry, index) if (image, entry.format) not in covered])
        for entry, images in pairs
    ]
    matched: dict[str, list[Entry]] = defaultdict(list)
    orphans = []
    for entry, images in _without_namesakes(pairs):
        if len(images) == 1:
            matched[images[0]].append(entry)
        elif images:
            labels.ambiguous_image(entry.source, images)
        else:
            is_good = not (entry.boxes or entry.fault) and all(verdict_named(tag) == "OK" for tag in entry.tags)
            labels.lost_image(entry.source, None if entry.sidecar else entry.image, is_good)
            orphans.append(entry.source)
    labels.doubt_orphans(orphans, (entry.source for own in matched.values() for entry in own))
    return matched


def _by_written_name(entry: Entry, index: ImageIndex) -> list[str]:
    for name in (entry.image, *entry.aliases, before_upload(entry.image or "")):
        images = index.labelled(name, entry.source) if name else []
        if images:
            return images
    return []


def _without_namesakes(pairs: list[Pair]) -> list[Pair]:
    """Drop a match by the bare name, if the same file has a path that fits that image better, or other live paths."""
    fits = {}
    best: dict[tuple[str, str], int] = defaultdict(int)
    for position, (entry, images) in enumerate(pairs):
        written = [] if entry.sidecar or len(images) != 1 else pieces(entry.image or "")[:-1]
        if telling(written):
            real = pieces(images[0])[:-1]
            fits[position] = common_tail(telling(written), telling(real)) + (telling(written)[-1] in real)
            best[entry.source, images[0]] = max(best[entry.source, images[0]], fits[position])
    has_live_paths = {source for (source, _), fit in best.items() if fit}
    for position, fit in fits.items():
        entry, (image,) = pairs[position]
        is_dead = not fit and entry.source in has_live_paths and telling(pieces(image)[:-1])
        if is_dead or fit < best[entry.source, image]:
            pairs[position] = (entry, [])
    return pairs
