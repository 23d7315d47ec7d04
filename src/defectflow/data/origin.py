"""The mark in the name of an image that was handed out for labelling. A name survives every tool and export format."""

import hashlib
import re
from typing import Literal, NamedTuple, cast

Role = Literal["hard", "random", "shadow"]
"""How an image was chosen: by `suggest` for being hard, by `suggest` at random, or by `shadow`."""

REVIEWED = "reviewed"
"""The flag or tag by which a person confirms an image's labels."""

_KEY_DIGITS = 12
_MARK = re.compile(rf"_df-(hard|random|shadow)-([0-9a-f]{{{_KEY_DIGITS}}})(?=[^/\\]*$)")


class Origin(NamedTuple):
    """Why an image was handed out."""

    role: Role
    key: str
    """A digest of the file and of the pre-labels that went with it."""

    @property
    def mark(self) -> str:
        """What stands at the end of the image's name, before the suffix."""
        return f"_df-{self.role}-{self.key}"


def key_of(content: bytes) -> str:
    """Return the key of an image file that is handed out with no pre-labels."""
    return hashlib.sha256(content).hexdigest()[:_KEY_DIGITS]


def origin_of(path: str) -> Origin | None:
    """Read the mark in an image's name, if it has one."""
    found = _MARK.search(path.lower())
    return Origin(cast(Role, found[1]), found[2]) if found else None


def is_picked(path: str) -> bool:
    """Tell whether an image was handed out because of what a model made of it."""
    origin = origin_of(path)
    return origin is not None and origin.role != "random"


def unmarked(path: str) -> str:
    """Return a path with the name that the image had before it was handed out."""
    return _MARK.sub("", path)
