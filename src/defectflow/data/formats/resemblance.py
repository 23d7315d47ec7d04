"""Names that a tool or a person has changed a little, so that a label no longer finds its photo."""

import re
from collections.abc import Collection, Iterable, Iterator

from defectflow.data.formats.paths import bare_name

_LONGEST_NAME = 255

Words = tuple[str, ...]


def resembling(photos: Iterable[str], lost: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pair photos with a name in `lost` that differs only in zeros and punctuation, or by words at one end.

    The very same name does not count: that label was held against the photo, and is for another folder.
    """
    whole = {_words(name): name for name in lost}
    ends = {end: name for words, name in whole.items() for end in _ends(words)}
    for photo in photos if lost else ():
        own = bare_name(photo)
        words = _words(own)
        names = [ends.get(words), *map(whole.get, _ends(words))]
        if name := next((name for name in names if name and name != own), None):
            yield photo, name


def _words(name: str) -> Words:
    return tuple(word.lstrip("0") for word in re.findall(r"\d+|[^\W\d_]+", name[:_LONGEST_NAME]))


def _ends(words: Words) -> list[Words]:
    return [end for count in range(1, len(words) + 1) for end in (words[:count], words[-count:])]
