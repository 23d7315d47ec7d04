"""The splits that a dataset declares, in list files, config files, label files or folder names."""

import posixpath
import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from defectflow.data.formats import rows
from defectflow.data.formats.discovery import Labels
from defectflow.data.formats.documents import read_lines
from defectflow.data.formats.entry import Entry, LabelError
from defectflow.data.formats.paths import SPLITS, ImageIndex, common_tail, pieces, split_named, split_of_folder, stem
from defectflow.results.data import Finding

_MERE_LIST = re.compile(r"(^|/)(imagesets/|(all|default|list|images|files|filelist)\.txt$)", re.IGNORECASE)


def declared_splits(
    root: Path, labels: Labels, index: ImageIndex, entries: dict[str, list[Entry]]
) -> dict[str, set[str]]:
    """Find each image's splits, by the most explicit kind of declaration that covers it. Adds findings."""
    folders, lists = _from_configs(labels, index)
    listed: dict[str, set[str]] = defaultdict(set)
    pooled: set[str] = set()
    orphans = []
    for source in labels.other_texts:
        name = stem(posixpath.basename(source))
        split = lists.get(source) or split_named(name)
        if split:
            for image in _listed_images(root, source, index, labels):
                listed[image].add(split)
        elif name.lower() == "trainval":
            pooled.update(_listed_images(root, source, index, labels))
        elif _is_label(root / source):
            labels.lost_image(source, is_good=not any(read_lines(root / source)))
            orphans.append(source)
        elif source in labels.chosen and not _MERE_LIST.search(source):
            labels.not_understood[source] = "it is named after no image, and is no list of a split"
    labels.doubt_orphans(orphans, (entry.source for own in entries.values() for entry in own))

    @cache
    def of_folder(folder: str) -> str | None:
        above = map(Path.as_posix, (Path(folder), *Path(folder).parents))
        return next((folders[place] for place in above if place in folders), None) or split_of_folder(f"{folder}/")

    def declared(image: str) -> set[str]:
        in_labels = set(filter(None, map(_of_entry, entries.get(image, ()))))
        by_place = "train" if image in pooled else of_folder(image.rpartition("/")[0])
        return listed.get(image) or in_labels or ({by_place} if by_place else set())

    return {image: declared(image) for image in index.images}


def _of_entry(entry: Entry) -> str | None:
    by_name = None if entry.sidecar else split_named(stem(posixpath.basename(entry.source)))
    return split_named(entry.split or "") or by_name or split_of_folder(entry.source)


def _is_label(path: Path) -> bool:
    """Whether a text file holds rows of boxes, or nothing, as a good part's label does."""
    with suppress(LabelError):
        lines = rows.split_rows(read_lines(path))
        rows.read("", lines, rows.find_layouts({"": lines}, Counter())[""], {})
        return True
    return False


def _listed_images(root: Path, source: str, index: ImageIndex, labels: Labels) -> list[str]:
    try:
        lines = [line.strip('"') for line in read_lines(root / source) if line]
    except LabelError as error:
        labels.stop(source, str(error))
        return []
    found = {line: index.named(line, source) or index.named(line.split(" ")[0], source) for line in lines}
    if any(images and not index.named(line, source) for line, images in found.items() if " " in line):
        labels.not_understood[source] = "what follows each image's name is not read; give it as a table with a header"
    lost = [line for line, images in found.items() if not images]
    if lost:
        message = f"{len(lost)} of its {len(found)} lines name no image in the dataset, such as {lost[0]:.200}."
        labels.findings.append(Finding("missing-image", "warning", source, message))
    dead = [line for line, images in found.items() if images and _is_dead(line, images[0])]
    if dead:
        message = f"{len(dead)} of its paths are dead, such as {dead[0]:.200}. The images were found by name."
        labels.findings.append(Finding("dead-path", "info", source, message))
    return [image for images in found.values() for image in images]


def _is_dead(written: str, real: str) -> bool:
    folders = pieces(written)[:-1]
    return common_tail(folders, pieces(real)[:-1]) < len(folders)


def _from_configs(labels: Labels, index: ImageIndex) -> tuple[dict[str, str], dict[str, str]]:
    """The split of each folder, and of each list file, that a config file names."""
    image_folders = {posixpath.dirname(image) for image in index.images}
    places = {p.as_posix() for folder in image_folders for p in (Path(folder), *Path(folder).parents)} - {"."}
    claims: dict[str, str] = {}
    for config in labels.configs:
        for split, written in sorted(config.splits, key=lambda claim: SPLITS.index(claim[0])):
            is_list = written.lower().endswith(".txt")
            place = _resolve(written, config.source, labels.other_texts if is_list else sorted(places))
            if place is None or (pieces(written) != pieces(place)[-len(pieces(written)) :]):
                outcome = f"It is read as {place}." if place else "Nothing in the dataset matches it."
                message = f"The {split} path {written:.200} is dead. {outcome}"
                labels.findings.append(Finding("dead-path", "info", config.source, message))
            if place and claims.setdefault(place, split) != split:
                message = f"It points {split} at {place}, which holds the {claims[place]} images. That is ignored."
                labels.findings.append(Finding("config-split-overlap", "warning", config.source, message))
    return {k: v for k, v in claims.items() if k in places}, {k: v for k, v in claims.items() if k not in places}


def _resolve(written: str, source: str, places: list[str]) -> str | None:
    """The one place whose end is most like the end of `written`. `valid` counts as `val`."""

    def words(path: str) -> list[str]:
        return [split_named(piece) or piece for piece in pieces(path)]

    def fit(place: str) -> tuple[int, bool]:
        return common_tail(words(place), words(written)), place.startswith(posixpath.dirname(source))

    fits = {place: fit(place) for place in places}
    best = max(fits.values(), default=(0, False))
    matches = [place for place, value in fits.items() if value == best]
    # A match on "images" alone must not hand every image to the first split that asks.
    whole = len(matches) == 1 and best[0] == len(pieces(matches[0])) - source.count("/")
    return matches[0] if len(matches) == 1 and (best[0] > 1 or (best[0] and whole)) else None
