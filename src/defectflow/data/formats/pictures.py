"""Telling a dataset's photos from its masks and previews."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from defectflow.data.formats.catalogue import suffix_of
from defectflow.data.formats.paths import are_rivals, pieces, stem
from defectflow.data.formats.regions import Mask, parse_mask
from defectflow.runtime.images import is_image

_MASK = r"masks?|gts?|ground[ _-]?truths?|segmentation(class|object)?s?(npy|png)?|panoptic"
_MASK_OR_NOT = r"labels?|annotations?|anns?|targets?|segs?"  # a photo of a product's label may be named so too
_PREVIEW = r"[a-z]*visuali[sz]ations?|previews?|overlays?|thumbnails?|thumbs?|viz"
# As a folder, each of these may well hold the photos.
_DRAWN_ON = r"annotated|labell?ed|marked|bbox(es)?|boxes|vis|results?|pred(icted)?"
_WORD = rf"(?P<word>{_PREVIEW}|{_DRAWN_ON}|{_MASK}|{_MASK_OR_NOT})"
_IN_FOLDER = re.compile(rf"(?:.*[ _.-])?(?P<word>{_PREVIEW}|{_MASK}|{_MASK_OR_NOT})(?:[ _.-].*|\d+)?")
_IN_NAME = (
    re.compile(rf"(?P<rest>.+?)(?:[ _.-]label)?[ _.-]{_WORD}(?:[ _.-]\d{{1,2}})?"),
    re.compile(rf"{_WORD}[ _.-]?(?P<rest>(?<=[ _.-]).+|\d.*|)"),
)
_ANY_WORD = re.compile(_WORD)
_ANY_ENDING = re.compile(r"(?P<rest>.*[^\W_])[ _.-]+[^\W\d_]+|(?P<numbered>.*\d)[^\W\d_]+|(?P<joined>.+)mask")
_OF_A_TASK = re.compile(r"task-\d+-annotation-\d+-by-.*")  # Label Studio's brush export, which names no photo
_PHOTO_WORDS = ("img", "image")
_SAMPLE = 5


class _Mark(NamedTuple):
    """The word by which a picture may be a mask or a preview."""

    word: str
    place: Literal["name", "folder", "part of a folder"]
    names: list[str]
    """The names, without a suffix, that its photo may have."""


Group = dict[str, _Mark]
"""The pictures that have one word in one place, and one suffix."""


@dataclass
class Pictures:
    """A dataset's image files, by what they are."""

    photos: list[str] = field(default_factory=list)
    masks: dict[str, list[str]] = field(default_factory=dict)
    """For each mask, the paths by which to look for its photo, as for a label file."""
    previews: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The files that are no images."""


def is_mask_folder(name: str) -> bool:
    """Tell whether a folder's name says only that it holds masks or previews."""
    return _IN_FOLDER.fullmatch(name) is not None


def sort_pictures(root: Path, files: Sequence[str]) -> Pictures:
    """Sort the images among `files`. A name raises the suspicion, and a namesake or the pixels confirm it."""
    marks = {file: _mark(file) for file in files if is_image(file)}
    groups: dict[tuple[str, str, str], Group] = defaultdict(dict)
    for file, mark in marks.items():
        if mark:
            groups[mark.word, mark.place, suffix_of(file)][file] = mark
    pictures = Pictures(others=[file for file in files if file not in marks])
    plain = _by_name(file for file, mark in marks.items() if not mark)

    suspects = []
    for (word, place, _), group in groups.items():
        paired = _paired(group, plain)
        is_explicit = place != "part of a folder" and re.fullmatch(_MASK, word) is not None
        if re.fullmatch(f"{_PREVIEW}|{_DRAWN_ON}", word):
            pictures.previews += _previews(group, paired, pictures.others)
        elif (is_explicit and 2 * len(paired) > len(group)) or any(map(_is_mask, _sample(root, paired or list(group)))):
            suspects.append((group, is_explicit))
        elif place == "folder":  # pictures in labels/ that look like their namesakes' photos
            pictures.previews += paired

    # Photos may bear such a word too, as under defect_segmentation/, and so may have masks of their own.
    no_photos = {*pictures.previews, *(file for group, _ in suspects for file in group)}
    photos = _by_name(file for file in marks if file not in no_photos) if groups else plain
    for group, is_explicit in suspects:
        if photos and (is_explicit or _paired(group, photos) or _stands_apart(root, group, photos)):
            pictures.masks |= {file: _paths(file, mark.names) for file, mark in group.items()}
    pictures.masks |= {file: [file] for file in _unnamed_masks(root, photos)}
    pictures.masks |= _masks_by_ending(root, photos)
    no_photos = {*pictures.masks, *pictures.previews}
    pictures.photos = [file for file in marks if file not in no_photos]
    return pictures


def _name(file: str) -> str:
    return stem(pieces(file)[-1])


def _by_name(files: Iterable[str]) -> dict[str, list[str]]:
    namesakes = defaultdict(list)
    for file in files:
        namesakes[_name(file)].append(file)
    return namesakes


def _paired(group: Group, photos: Container[str]) -> list[str]:
    return [file for file, mark in group.items() if any(name in photos for name in mark.names)]


def _previews(group: Group, paired: list[str], others: list[str]) -> list[str]:
    """Those that have a photo, or all if most have. Photos of overlay welds have label files of their own."""
    labelled = {stem(file) for file in others}
    has_photo = set(group if 2 * len(paired) > len(group) else paired)
    return [
        file
        for file, mark in group.items()
        if stem(file) not in labelled and (file in has_photo or _name(file) == mark.word)
    ]


def _mark(file: str) -> _Mark | None:
    *folders, name = pieces(file)
    own = stem(name)
    if _OF_A_TASK.fullmatch(own):
        return _Mark("mask", "name", [own])
    in_folder = _folder_word(tuple(folders))
    found = next(filter(None, (form.fullmatch(own) for form in _IN_NAME)), None) if _ANY_WORD.search(own) else None
    if found:
        rest = found["rest"] if found["rest"] != "label" else ""
        start, end = found.span("word")
        as_photo = [own[:start] + word + own[end:] if rest else word for word in _PHOTO_WORDS]
        return _Mark(found["word"], "name", [rest or own, *as_photo, *[own] * bool(in_folder and rest)])
    if in_folder:
        return _Mark(in_folder, "folder" if in_folder in folders else "part of a folder", [own, stem(own)])
    return None


@lru_cache(maxsize=4096)
def _folder_word(folders: tuple[str, ...]) -> str | None:
    """The word in the innermost folder that has one, unless a folder of photos lies below it."""
    for folder in reversed(folders):
        if found := _IN_FOLDER.fullmatch(folder):
            return found["word"]
        if re.search(r"images?|imgs?|photos?", folder):
            break
    return None


def _paths(file: str, names: list[str]) -> list[str]:
    folder = posixpath.dirname(file)
    return [posixpath.join(folder, f"{name}.png") for name in dict.fromkeys(names)]


def _sample(root: Path, files: list[str]) -> list[Mask]:
    return [parse_mask(root, file) for file in files[:: len(files) // _SAMPLE + 1]]


def _is_mask(mask: Mask) -> bool:
    return not mask.fault and (mask.crisp or mask.faint)


def _unnamed_masks(root: Path, by_name: dict[str, list[str]]) -> list[str]:
    """Masks that only their pixels give away: `a.png` beside `a.jpg`, or in a parallel folder of any name."""
    folders: dict[tuple[str, str], list[str]] = defaultdict(list)
    namesake: dict[str, str] = {}
    for files in by_name.values():
        if len(files) > 1:
            namesake |= _likely_photos(root, files)
    for file in chain.from_iterable(by_name.values()) if namesake else ():
        folders[posixpath.dirname(file), suffix_of(file)].append(file)
    masks = []
    for files in folders.values():
        if _are_masks(root, files, namesake):
            masks += files
    return masks


def _masks_by_ending(root: Path, by_name: dict[str, list[str]]) -> dict[str, list[str]]:
    """Masks that add a word of any kind to their photo's name, as `a_bin.png` and `17m.png` do, with their `_paths`."""
    endings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    photos = {}
    for name, files in by_name.items():
        found = _ANY_ENDING.fullmatch(name)
        if not found:
            continue
        rest = found["rest"] or found["numbered"] or found["joined"]
        for file in files:
            endings[name[len(rest) :], suffix_of(file)][file] = rest
            if rest in by_name and file in _likely_photos(root, [file, by_name[rest][0]]):
                photos[file] = by_name[rest][0]
    masks = [group for group in endings.values() if _are_masks(root, list(group), photos)]
    return {file: _paths(file, [rest]) for group in masks for file, rest in group.items()}


def _are_masks(root: Path, files: list[str], photos: dict[str, str]) -> bool:
    """Whether most of `files` have one of `photos`, and look like masks while those do not."""
    paired = [file for file in files if file in photos]
    if 2 * len(paired) < len(files):
        return False
    sample = _sample(root, paired)
    if not all(_is_mask(mask) and not (mask.backdrop or mask.faint) for mask in sample):
        return False
    # One black picture may be a frame that failed.
    is_telling = len(paired) > 2 or any(mask.regions for mask in sample)
    return is_telling and not all(map(_is_mask, _sample(root, [photos[file] for file in paired])))


def _stands_apart(root: Path, group: Group, photos: dict[str, list[str]]) -> bool:
    """Whether a folder such as `labels/` holds only what looks like masks, and the photos do not look so."""
    if any(mark.place != "folder" for mark in group.values()) or not all(map(_is_mask, _sample(root, list(group)))):
        return False
    return not all(map(_is_mask, _sample(root, [files[0] for files in photos.values()])))


def _likely_photos(root: Path, namesakes: list[str]) -> dict[str, str]:
    """For each file that may be a mask, by its length or suffix, the namesake that would be its photo."""
    lengths = {file: (root / file).stat().st_size for file in namesakes}
    by_length = sorted(namesakes, key=lengths.__getitem__)
    largest = {posixpath.dirname(file): file for file in by_length}
    photos = {}
    for file in namesakes:
        # A mask in BMP or TIFF may be the larger file.
        photo = next(other for other in (largest[posixpath.dirname(file)], *by_length[:-3:-1]) if other != file)
        is_beside = posixpath.dirname(photo) == posixpath.dirname(file)
        if len(namesakes) > 2 and not is_beside and 3 * lengths[file] > lengths[photo]:
            continue
        is_odd = suffix_of(file) != suffix_of(photo) or 2 * lengths[file] < lengths[photo]
        if is_odd and (len(namesakes) > 2 or not are_rivals(tuple(pieces(file)[:-1]), tuple(pieces(photo)[:-1]))):
            photos[file] = photo
    return photos
