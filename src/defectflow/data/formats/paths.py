"""Matching the paths in label files to the images that are really there. No such path is ever opened."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product

from defectflow.data.formats.entry import fold
from defectflow.data.verdicts import verdict_named
from defectflow.runtime.images import is_image

SPLITS = ("train", "val", "test")
"""In rising order of precedence."""

UPLOAD_PREFIX = re.compile(r"\A[0-9a-f]{8}-")
"""What Label Studio puts before the name of an uploaded image, in every format that it exports."""

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "validate"), "val")
_LABEL_FOLDER = re.compile(r"labels?(txt)?|ann(ots?|otations?)?|xmls?")
_FILLER = re.compile(r"images?|imgs?|labels?|annotations?|instances|coco|obj|data|set|list|split|\d{4}|[\W_]")
_GENERIC_FOLDER = re.compile(rf"(jpe?g|png)?(images?|imgs?)|photos?|pictures?|data(set)?|raw|{_LABEL_FOLDER.pattern}")


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """Return the split that a name stands for, as `Valid` or `instances_train2017` do and `test_rig` does not."""
    return _SPLIT_WORDS.get(_FILLER.sub("", name.lower()))


def split_of_folder(path: str) -> str | None:
    """Return the split of the innermost folder in `path` that is named like one."""
    return next(filter(None, map(split_named, reversed(path.split("/")[:-1]))), None)


def pieces(path: str) -> list[str]:
    """Split a path at either kind of slash, into names in the form that they are compared in."""
    folder, _, name = path.rpartition("/")
    return [*_folder_pieces(folder), *_split(name)]


def _split(path: str) -> list[str]:
    return [piece for piece in map(fold, path.replace("\\", "/").split("/")) if piece not in ("", ".", "..")]


_folder_pieces = lru_cache(maxsize=4096)(_split)


def telling(folders: Iterable[str]) -> list[str]:
    """Keep the folder names that tell one set of images from another, as `lot1` does and `images` does not."""
    return [folder for folder in folders if not _GENERIC_FOLDER.fullmatch(folder)]


@lru_cache(maxsize=4096)
def are_rivals(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Tell whether two paths of folders plainly hold different parts, as `ok` and `ng`, or `lot1` and `lot2`, do."""
    for one, other in product(set(first) - set(second), set(second) - set(first)):
        if re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other):
            return True
        for meaning in (verdict_named, split_named):
            if meaning(one) and meaning(other) and meaning(one) != meaning(other):
                return True
    return False


def common_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the names that two paths share at their ends."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def bare_name(path: str) -> str:
    """Return the name in a path to an image, without its folders and suffix."""
    name = "".join(pieces(path)[-1:])
    return stem(name) if is_image(name) else name


def before_upload(path: str) -> str | None:
    """Return the path without Label Studio's prefix, if its name has one that cannot be a date."""
    folder, slash, name = path.replace("\\", "/").rpartition("/")
    return folder + slash + name[9:] if UPLOAD_PREFIX.match(name) and not name[:8].isdecimal() else None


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
        named = {folder for _, folder in self._named}
        self._folders = {folder for folder in named if folder and not _LABEL_FOLDER.fullmatch(folder)}
        self._splits = set(map(split_named, self._folders))

    def beside(self, label: str, hint: str | None = None) -> list[str]:
        """Find the images that a label file is named after. More than one means that it is ambiguous.

        `lot1/labels/a.txt` never goes to `lot2/images/a.png` if `lot1` has images of its own.
        """
        *folders, name = pieces(label)
        own = {folder for folder in folders if folder in self._folders}
        found = self._lookup(stem(name), own) or self._lookup(stem(stem(name)), own, stem(name))
        if not found and name.startswith("gt_"):  # ICDAR's habit
            found = self._lookup(stem(name[3:]), own)
        original = None if found else before_upload(name)
        if original:
            found = self._lookup(stem(original), own)
        found = [image for image in found if not are_rivals(tuple(folders), tuple(self._pieces[image][:-1]))]
        if len(found) < 2:
            return found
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

    def labelled(self, path: str, source: str) -> list[str]:
        """Find the images that a label in `source` means by `path`: as `named` does, but never a mere namesake."""
        return [image for image in self.named(path, source) if not self._is_elsewhere(image, path, source)]

    def _is_elsewhere(self, image: str, path: str, source: str) -> bool:
        real = self._pieces[image][:-1]
        for folder in telling(pieces(path)[:-1])[-1:]:
            if folder in real:
                return False
            # A dead `test/` may be no split at all, as in C:/test/images/a.png.
            if folder in self._folders or (not split_named(folder) and are_rivals((folder,), tuple(real))):
                return True
        *folders, name = pieces(source)
        if self._folders.intersection(telling(folders)).difference(real) or are_rivals(tuple(folders), tuple(real)):
            return True
        split = split_named(stem(name))
        return bool(split and split in self._splits and split_of_folder(image) not in (None, split))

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
