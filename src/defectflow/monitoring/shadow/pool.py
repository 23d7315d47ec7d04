"""From frames to distinct parts that no model has seen, in an order that owes nothing to any verdict."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from defectflow.data.origin import key_of
from defectflow.data.splits.copies import find_copies
from defectflow.data.splits.groups import part_key
from defectflow.data.splits.likeness import Thumbnail
from defectflow.monitoring.shadow.frames import Frame, probed
from defectflow.monitoring.shadow.runs import repeats
from defectflow.runtime.images import ImageError, read_bytes

_FRAMES_TO_A_PART = 1.5  # that are looked at first. If they give too few parts, twice as many are


@dataclass(frozen=True)
class Specimen:
    """The one frame that stands for a part."""

    path: Path
    digest: str
    part: str | None
    """Its id in the record, or what `data.group_by` finds in its name."""
    key: str
    """That of the file as it was, under which it is handed out. Empty if it was gone."""

    @property
    def is_there(self) -> bool:
        """Whether the file still holds this frame. A record prunes its images, and a camera uses a name again."""
        return bool(self.key) and _key_of(self.path) == self.key


@dataclass(frozen=True)
class Seen:
    """What any of the models, or an ancestor of one, was trained or validated on."""

    digests: Collection[str]
    parts: Collection[str]
    thumbnails: Sequence[Thumbnail]


@dataclass(frozen=True)
class Pool:
    """New parts for a shadow test, and how many of the frames that were looked at gave none."""

    specimens: list[Specimen]
    seen: int
    repeats: int
    """Further frames of a part."""
    unreadable: int


@dataclass(frozen=True)
class Sieve:
    """Finds new parts among the frames of a source."""

    frames: Sequence[Frame]
    """Oldest first."""
    seen: Seen
    taken: Sequence[Specimen]
    """The parts that the test has already."""
    group_by: str | None

    def pool(self, wanted: int, random: np.random.Generator) -> Pool:
        """Return at least `wanted` parts, or all that there are. No more frames are read than that takes."""
        taken = {specimen.path for specimen in self.taken if specimen.is_there}
        old = [row for row, frame in enumerate(self.frames) if frame.path in taken]
        new = random.permutation([row for row, frame in enumerate(self.frames) if frame.path not in taken]).tolist()
        count = int(_FRAMES_TO_A_PART * wanted) + 1
        while True:
            pool = self._sifted(sorted([*old, *new[:count]]), new[:count], random)
            if len(pool.specimens) >= wanted or count >= len(new):
                return pool
            count *= 2

    def _sifted(self, rows: list[int], new: list[int], random: np.random.Generator) -> Pool:
        """Group the frames in `rows`. A group's first frame in `new`, which is shuffled, stands for it."""
        if not new:
            return Pool([], 0, 0, 0)
        probes, thumbnails = probed([self.frames[row] for row in rows])
        readable = [place for place, probe in enumerate(probes) if not probe.damage]
        specimens = {rows[place]: self._specimen(rows[place], probes[place].digest) for place in readable}
        pictures = list(thumbnails[readable])
        runs = repeats([self.frames[row] for row in specimens], pictures)
        groups = _groups(list(specimens.values()), pictures, runs, self.seen, self.taken)
        group_of = dict(zip(specimens, groups, strict=True))
        usable = [row for row in new if row in specimens]
        first = {group_of[row]: specimens[row] for row in reversed(usable) if group_of[row] not in (_SEEN, _TAKEN)}
        seen = sum(group_of[row] == _SEEN for row in usable)
        found = list(first.values())
        shuffled = [found[place] for place in random.permutation(len(found))]  # or large groups would come first
        return Pool(shuffled, seen, len(usable) - seen - len(found), len(new) - len(usable))

    def _specimen(self, row: int, digest: str) -> Specimen:
        frame = self.frames[row]
        named = part_key(frame.name, re.compile(self.group_by)) if self.group_by else None
        return Specimen(frame.path, digest, named or frame.part_id, _key_of(frame.path))


def _key_of(path: Path) -> str:
    try:
        return key_of(read_bytes(path))
    except ImageError:
        return ""


_SEEN = -1
_TAKEN = -2


def _groups(
    specimens: Sequence[Specimen],
    thumbnails: Sequence[Thumbnail],
    runs: Collection[tuple[int, int]],
    seen: Seen,
    taken: Sequence[Specimen],
) -> list[int]:
    """Number the group of each frame, or give `_SEEN` or `_TAKEN`. `runs` pairs the rows that repeat each other."""
    groups = DisjointSet(range(len(specimens)))
    first_with: dict[str, int] = {}
    for row, specimen in enumerate(specimens):
        for mark in _marks(specimen):
            groups.merge(row, first_with.setdefault(mark, row))
    # The search for copies takes a crowd for the product's own look, but a line that stands still makes one too.
    for pair in runs:
        groups.merge(*pair)

    seen_marks = {*seen.digests, *map(_part_mark, seen.parts)}
    seen_rows = [row for row, specimen in enumerate(specimens) if not seen_marks.isdisjoint(_marks(specimen))]
    for members in find_copies([*thumbnails, *seen.thumbnails]):
        own = [row for row in members if row < len(specimens)]
        for row in own:
            groups.merge(row, own[0])
        seen_rows += own if len(own) < len(members) else []

    taken_marks = {mark for specimen in taken for mark in _marks(specimen)}
    closed = {groups[row]: _TAKEN for row, each in enumerate(specimens) if not taken_marks.isdisjoint(_marks(each))}
    closed |= {groups[row]: _SEEN for row in seen_rows}
    return [closed.get(groups[row], groups[row]) for row in range(len(specimens))]


def _marks(specimen: Specimen) -> list[str]:
    """What two frames of one part may have in common."""
    return [specimen.digest, *([_part_mark(specimen.part)] if specimen.part else [])]


def _part_mark(part: str) -> str:
    return f"part {part}"
