"""The trained network that a training learns from beside the labels, and which classes it can teach."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Teacher:
    """A trained network's two files, with what is needed to compare its predictions with another plan's."""

    name: str
    """Such as "version 3"."""
    weights: Path
    plan: Path
    sources: dict[str, list[str]]
    """For each class that it teaches, those of its own that stand for it: several after a merge."""


def teachable(sources: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Work out `Teacher.sources` from `class_sources`. It cannot teach a new class, nor the halves of a split one."""
    uses = Counter(old for earlier in sources.values() for old in earlier)
    return {
        new: list(earlier) for new, earlier in sources.items() if earlier and all(uses[old] == 1 for old in earlier)
    }
