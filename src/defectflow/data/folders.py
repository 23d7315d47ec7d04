"""The verdicts that images have from the folders that they were sorted into."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from defectflow.data.formats.paths import pieces, split_named
from defectflow.data.verdicts import verdict_hinted, verdict_named

_PLAIN_HOLDER = re.compile(r"(jpeg|png)?(images?|imgs?|photos?|pictures?)")
_DENIAL = re.compile(r"(?:no[nt]?|un|without)[ _-]?(.+)|(.+?)[ _-]?free")
_FEW_MARKED = 0.1  # the share of a good folder's images on which defects may have been found after all

Folder = tuple[str, ...]
"""The names along a path, in the form that they are compared in."""


@dataclass(frozen=True)
class FolderLabel:
    """What a folder says of every image in it and below it."""

    folder: str
    word: str
    """A verdict or a class."""


@dataclass
class Sorting:
    """What the folders of a dataset say. Its dicts have a key for a folder that holds images itself."""

    labels: dict[str, FolderLabel] = field(default_factory=dict)
    guesses: dict[str, FolderLabel] = field(default_factory=dict)
    """For a folder without a label, what the user might write in `data.folder_labels`."""
    suspect: set[str] = field(default_factory=set)
    """Those of `guesses` that seem to hold defective parts, so that none may be taken for good unasked."""
    unused: list[str] = field(default_factory=list)
    """The keys of `data.folder_labels` that name no folder."""


def is_folder(source: object) -> bool:
    """Tell whether the `source` of a label is a folder, which has a slash at its end."""
    return isinstance(source, str) and source.endswith("/")


def read_folders(
    folders: Mapping[str, int], labelled: Collection[str], marked: Mapping[str, int], setting: Mapping[str, str]
) -> Sorting:
    """Find the label of each of `folders`, from the innermost folder on its path that has one.

    `folders` counts the images of each, and `marked` those on which a label file marks something. Label files cover
    images in the `labelled` ones.
    """
    layout = _Layout(folders, labelled, marked, setting)
    sorting = Sorting(unused=[key for key in setting if not layout.holds(tuple(pieces(key)))])
    for folder in folders:
        label = layout.label(folder)
        if label:
            sorting.labels[folder] = label
            continue
        guess, is_suspect = layout.guess(folder)
        if guess:
            sorting.guesses[folder] = guess
        if is_suspect:
            sorting.suspect.add(folder)
    return sorting


class _Layout:
    """A dataset's tree of folders."""

    def __init__(
        self,
        folders: Mapping[str, int],
        labelled: Collection[str],
        marked: Mapping[str, int],
        setting: Mapping[str, str],
    ) -> None:
        self._setting = {tuple(pieces(key)): word for key, word in setting.items()}
        self._all = _with_ancestors(folders)
        self._labelled = _with_ancestors(dict.fromkeys(labelled, 1))
        self._marked = _with_ancestors(marked)
        self._denials = {path for path in self._all if path and (*path[:-1], _denied(path[-1])) in self._all}
        self._beside_good = {path[:-1] for path in self._all if path and self._hint(path, path[-1]) == "OK"}
        # A folder that holds a whole labelled dataset, such as defects/, is its title and no verdict.
        self._title = tuple(pieces(posixpath.commonpath(list(folders)))) if labelled else ()

    def holds(self, tail: Folder) -> bool:
        return any(path[-len(tail) :] == tail for path in self._all)

    def label(self, folder: str) -> FolderLabel | None:
        hints = set()
        for place in _outwards(folder):
            path = tuple(pieces(place))
            chosen = next((self._setting[path[i:]] for i in range(len(path)) if path[i:] in self._setting), None)
            word = chosen or self._plain_word(path, posixpath.basename(place))
            if word:
                # good/ says nothing of good/def_front/.
                opposite = "NG" if verdict_named(word) == "OK" else "OK"
                return None if opposite in hints else FolderLabel(place, word)
            # Nor does normal/ say anything of normal/crack/, if that lies beside normal/good/.
            hints.add(self._hint(path, posixpath.basename(place)) or ("NG" if self._is_beside_good(place) else None))
        return None

    def guess(self, folder: str) -> tuple[FolderLabel | None, bool]:
        """Guess the label of a folder that has none, and tell whether it seems to hold defective parts."""
        places = [place for place in _outwards(folder) if len(pieces(place)) > len(self._title)]
        for place in places:
            hint = self._hint(tuple(pieces(place)), posixpath.basename(place))
            if hint:
                return FolderLabel(place, "good" if hint == "OK" else "defect"), hint == "NG"
            if self._is_beside_good(place):
                break
        named = [place for place in places if not _is_plain(place) and tuple(pieces(place)) not in self._labelled]
        for place in named:
            if self._is_beside_good(place) or self._is_mvtec_test(tuple(pieces(place))):
                return FolderLabel(place, posixpath.basename(place)), True
        return (FolderLabel(named[0], "defect") if named else None), False

    def _is_beside_good(self, place: str) -> bool:
        return tuple(pieces(place))[:-1] in self._beside_good and not _is_plain(place)

    def _hint(self, path: Folder, name: str) -> str | None:
        """The verdict that a folder's name hints at, as `no_crack` does beside `crack`."""
        return verdict_hinted(name) or ("OK" if path in self._denials else None)

    def _plain_word(self, path: Folder, name: str) -> str | None:
        """The verdict or class that a folder names with no setting."""
        verdict = verdict_named(name)
        if verdict == "OK":  # normal/ may as well name the lighting
            return name if self._marked[path] <= _FEW_MARKED * self._all[path] else None
        if len(path) <= len(self._title):
            return None
        is_class = self._is_mvtec_test(path) and (*path[:-1], "good") in self._all
        return name if verdict or (is_class and not _is_plain(name) and verdict_hinted(name) != "OK") else None

    def _is_mvtec_test(self, path: Folder) -> bool:
        """In MVTec AD's layout, train/ has only good/, and test/ has good/ and a folder for each class."""
        return path[-2:-1] == ("test",) and (*path[:-2], "train", "good") in self._all


def _outwards(folder: str) -> list[str]:
    """A folder and those that hold it, the innermost first."""
    names = folder.split("/") if folder else []
    return ["/".join(names[:depth]) for depth in range(len(names), 0, -1)]


def _with_ancestors(counts: Mapping[str, int]) -> Counter[Folder]:
    """Add up the counts in and below each folder."""
    totals: Counter[Folder] = Counter()
    for folder, count in counts.items():
        for place in _outwards(folder):
            totals[tuple(pieces(place))] += count
    return totals


def _denied(name: str) -> str | None:
    """What a name says that its parts do not have: `crack`, for `no_crack` and `crack-free`."""
    found = _DENIAL.fullmatch(name)
    return found and (found[1] or found[2])


def _is_plain(place: str) -> bool:
    """Whether a folder's name tells nothing of its parts, as `images` and `train` do."""
    name = posixpath.basename(place).lower()
    return bool(split_named(name) or _PLAIN_HOLDER.fullmatch(name))
