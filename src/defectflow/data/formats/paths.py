"""Matching the paths in label files to the images that are really there. No such path is ever opened."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from defectflow.data.formats.entry import fold
from defectflow.runtime.images import is_image

SPLITS = ("train", "val", "test")
"""In rising order of precedence."""

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "validate"), "val")
_LABEL_FOLDER = re.compile(r"labels?(txt)?|ann(ots?|otations?)?|xmls?")
_FILLER = re.compile(r"images?|imgs?|labels?|annotations?|instances|coco|obj|data|set|list|split|\d{4}|[\W_]")


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """Return the split that a name stands for, as `Valid` or `instances_train2017` do and `test_rig` does not."""
    return _SPLIT_WORDS.get(_FILLER.sub("", name.lower()))


def split_of_folder(path: str) -> str | None:
    """Return the split of the innermost folder in `path` that is named like one."""
    return next(filter(None, map(split_named, reversed(path.split("/")[:-1]))), None)


def pieces(path: str) -> list[str]:
    """Split a path at either kind of slash, into names in the form that they are compared in."""
    return [piece for piece in map(_folded, re.split(r"[/\\]", path)) if piece not in ("", ".", "..")]


_folded = lru_cache(maxsize=4096)(fold)


def common_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the names that two paths share at their ends."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


class ImageIndex:
    """The dataset's images by name, whatever the letter case, slashes or dead folders of a path to them."""

    def __init__(self, images: Sequence[str]) -> None:
        self.images = images
        self._pieces = {image: pieces(image) for image in images}
        self._named: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        for image, (*folders, name) in self._pieces.items():
            for folder in {None, *folders}:
                self._named[stem(name), folder].append(image)
        # A stray preview in labels/ does not make it a folder of images.
        self._folders = {folder for _, folder in self._named if folder and not _LABEL_FOLDER.fullmatch(folder)}

    def beside(self, label: str, hint: str | None = None) -> list[str]:
        """Find the images that a label file is named after. More than one means that it is ambiguous.

        `lot1/labels/a.txt` never goes to `lot2/images/a.png` if `lot1` has images of its own.
        """
        *folders, name = pieces(label)
        own = {folder for folder in folders if folder in self._folders}
        found = self._lookup(stem(name), own) or self._lookup(stem(stem(name)), own, stem(name))
        found = [image for image in found if self._pieces[image][:-1] == folders] or found
        return self._closest(found, [*folders, name], pieces(hint or ""), split_of_folder(label), label)

    def named(self, path: str, source: str) -> list[str]:
        """Find the images that `path`, as written in the file `source`, fits best."""
        written = pieces(path)
        if not written:
            return []
        name = stem(written[-1]) if is_image(written[-1]) else written[-1]
        places = [*written[-2:-1], *reversed(pieces(source)[:-1])]
        nearby = (self._lookup(name, {folder}) for folder in places if folder in self._folders)
        found = next(filter(None, nearby), self._lookup(name, set()))
        split = split_named(stem(source.rpartition("/")[2])) or split_of_folder(source)
        return self._closest(found, pieces(source), written, split, path)

    def _lookup(self, name: str, folders: set[str], full_name: str | None = None) -> list[str]:
        fewest = min((self._named.get((name, folder), []) for folder in (None, *folders)), key=len)
        return [
            image
            for image in fewest
            if folders.issubset(self._pieces[image]) and full_name in (None, self._pieces[image][-1])
        ]

    def _closest(
        self, found: list[str], source: list[str], written: list[str], split: str | None, spelling: str
    ) -> list[str]:
        if len(found) < 2:
            return found

        def fit(image: str) -> tuple[int, ...]:
            *folders, name = self._pieces[image]
            return (
                common_tail(folders, written[:-1]) if written[-1:] == [name] else 0,
                folders == source[:-1],
                split_of_folder(image) == split,
                len(set(folders).intersection(source)),
                -abs(len(folders) - len(source[:-1])),
                written[-1:] == [name],
                stem(image.rpartition("/")[2]) == stem(spelling.rpartition("/")[2]),
            )

        fits = [fit(image) for image in found]
        best = max(fits)
        return [image for image, value in zip(found, fits, strict=True) if value == best]
