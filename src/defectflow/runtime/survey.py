"""Finding the images below a folder, and accounting for every other file there."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .formats import SIGNATURE_BYTES, has_image_signature
from .images import is_clutter, is_image

# Pictures that no dataset takes. On the line each gets a verdict all the same, if only ERROR.
_RARE_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".ico", ".nef", ".orf", ".pcx", ".psd", ".qoi", ".raf", ".raw"}
    | {".rw2", ".tga"}
)
_NAMED = 3


@dataclass
class Survey:
    """The images and the other files that a folder holds."""

    images: list[Path] = field(default_factory=list)
    """By suffix or by content, sorted. What cannot be listed is taken as an image, and so gets a verdict."""
    others: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    """Files and folders that are hidden, or were left by an operating system."""


def survey(path: Path) -> Survey:
    """Sort the files in and below a folder. A folder that links lead to is entered once, by its own path if it can."""
    found = Survey()
    entered: set[str] = set()
    waiting = deque([path])
    while waiting:
        folder = waiting.popleft()
        place = os.path.realpath(folder)
        if place in entered:
            continue
        entered.add(place)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            found.images.append(folder)
            continue
        for entry in entries:
            child = folder / entry.name
            if is_clutter(entry.name):
                found.hidden.append(child)
            elif not is_folder(entry):
                (found.images if is_picture(child) else found.others).append(child)
            elif entry.is_symlink():
                waiting.append(child)
            else:
                waiting.appendleft(child)
    found.images.sort()
    return found


def left_out(surveys: Sequence[Survey]) -> str:
    """Say how many files get no verdict. The text is empty if there are none."""
    others = [file for found in surveys for file in found.others]
    hidden = sum(len(found.hidden) for found in surveys)
    counts = []
    if others:
        names = ", ".join(repr(file.name) for file in others[:_NAMED]) + (", ..." if others[_NAMED:] else "")
        kind = "other files that are not images" if others[1:] else "other file that is not an image"
        counts.append(f"{len(others)} {kind} ({names})")
    if hidden:
        counts.append(f"{hidden} hidden or system {'entries' if hidden > 1 else 'entry'}")
    return f"Skipped {' and '.join(counts)}." if counts else ""


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def is_picture(file: Path) -> bool:
    """Tell whether a file gets a verdict, by its suffix or else by its first bytes."""
    if is_image(file.name) or file.suffix.lower() in _RARE_SUFFIXES:
        return True
    try:
        if not file.is_file():  # opening a pipe would wait for ever
            return False
        with file.open("rb") as stream:
            return has_image_signature(stream.read(SIGNATURE_BYTES))
    except OSError:
        return False
