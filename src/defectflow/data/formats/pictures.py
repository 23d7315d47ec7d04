"""Telling a dataset's photos from its masks and previews."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from defectflow.data.formats.catalogue import suffix_of
from defectflow.data.formats.paths import are_rivals, pieces, stem
from defectflow.data.formats.regions import Mask, parse_mask
from defectflow.runtime.images import is_image

_MASK = r"masks?|gts?|ground[ _-]?truths?|segmentation(class|object)?s?(npy|png)?|panoptic"
_MASK_OR_NOT = r"labels?|annotations?|anns?|targets?|segs?"  # a photo of a product's label may be named so too
_PREVIEW = r"[a-z]*visuali[sz]ations?|previews?|overlays?|thumbnails?|thumbs?|viz"
_WORD = rf"(?P<word>{_PREVIEW}|{_MASK}|{_MASK_OR_NOT})"
_IN_FOLDER = re.compile(rf"(?:.*[ _.-])?{_WORD}(?:[ _.-].*|\d+)?")
_IN_NAME = (
    re.compile(rf"(?P<rest>.+?)(?:[ _.-]label)?[ _.-]{_WORD}(?:[ _.-]\d{{1,2}})?"),
    re.compile(rf"{_WORD}[ _.-]?(?P<rest>(?<=[ _.-]).+|\d.*|)"),
)
_ANY_WORD = re.compile(_WORD)
_PHOTO_WORDS = ("img", "image")
_SAMPLE = 5


class _Mark(NamedTuple):
    """The word by which a picture may be a mask or a preview."""

    word: str
    place: Literal["name", "folder", "part of a folder"]
    names: list[str]
    """The names, without a suffix, that its photo may have."""


@dataclass
class Pictures:
    """A dataset's image files, by what they are."""

    photos: list[str] = field(default_factory=list)
    masks: dict[str, list[str]] = field(default_factory=dict)
    """For each mask, the paths by which to look for its photo, as for a label file."""
    previews: list[str] = field(default_factory=list)


def is_mask_folder(name: str) -> bool:
    """Tell whether a folder's name says only that it holds masks or previews."""
    return _IN_FOLDER.fullmatch(name) is not None


def sort_pictures(root: Path, files: Sequence[str]) -> Pictures:
    """Sort the images among `files`. A name raises the suspicion, and a namesake or the pixels confirm it."""
    marks = {file: _mark(file) for file in files if is_image(file)}
    plain: dict[str, list[str]] = defaultdict(list)
    marked: dict[tuple[str, str], dict[str, _Mark]] = defaultdict(dict)
    for file, mark in marks.items():
        if mark:
            marked[mark.word, mark.place][file] = mark
        else:
            plain[stem(pieces(file)[-1])].append(file)

    pictures = Pictures()
    homes = {posixpath.dirname(file) for file in files if file not in marks}
    for (word, place), group in marked.items() if plain else ():
        paired = [file for file, mark in group.items() if any(name in plain for name in mark.names)]
        is_mostly_paired = 2 * len(paired) > len(group)
        if re.fullmatch(_PREVIEW, word):
            # Photos of overlay welds, in a folder of that name, have label files beside them.
            own = [file for file in group if place == "name" or posixpath.dirname(file) not in homes]
            lone = [file for file in own if stem(pieces(file)[-1]) == word]
            pictures.previews += own if is_mostly_paired else sorted({*lone, *set(own).intersection(paired)})
            continue
        is_plain = is_mostly_paired and place != "part of a folder" and re.fullmatch(_MASK, word)
        if is_plain or any(map(_is_mask, _sample(root, paired or list(group)))):
            pictures.masks |= {file: _paths(file, mark.names) for file, mark in group.items()}
        elif place == "folder":
            pictures.previews += paired
    pictures.masks |= {file: [file] for file in _unnamed_masks(root, plain)}
    others = {*pictures.masks, *pictures.previews}
    pictures.photos = [file for file in marks if file not in others]
    return pictures


def _mark(file: str) -> _Mark | None:
    *folders, name = pieces(file)
    own = stem(name)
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
        for file in files:
            folders[posixpath.dirname(file), suffix_of(file)].append(file)
        if len(files) > 1:
            namesake |= _likely_photos(root, files)
    masks = []
    for files in folders.values():
        paired = [file for file in files if file in namesake]
        if 2 * len(paired) < len(files):
            continue
        sample = _sample(root, paired)
        if not all(_is_mask(mask) and not (mask.backdrop or mask.faint) for mask in sample):
            continue
        # One black picture may be a frame that failed.
        is_telling = len(paired) > 2 or any(mask.regions for mask in sample)
        if is_telling and not all(map(_is_mask, _sample(root, [namesake[file] for file in paired]))):
            masks += files
    return masks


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
