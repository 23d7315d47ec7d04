"""What the operator's page shows: the last part, the recent rejects, and their pictures."""

import asyncio
from collections import deque
from dataclasses import dataclass

from defectflow.report.drawing import draw
from defectflow.runtime import ImageError
from defectflow.runtime.formats import encoded_size
from defectflow.runtime.images import read_image
from defectflow.serving.memory import LARGE_PIXELS
from defectflow.serving.parts import Part

REJECTS = 12
MAX_IMAGE_BYTES = 256 * 2**20
"""Of the images that no page has asked for yet. Beyond it, the oldest parts lose their picture."""
PICTURE_SIDE = 1280
_NAMED = 16


@dataclass
class _Entry:
    part: Part
    image: bytes | None
    """The file as it was sent, until its picture is drawn."""
    picture: bytes | None = None


class Board:
    """Holds a few parts. A picture is drawn only when a page asks for it. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self.last: Part | None = None
        self.rejects: deque[Part] = deque(maxlen=REJECTS)
        """The parts that were not OK, newest first."""
        self._named: deque[str] = deque(maxlen=_NAMED)
        self._one_at_a_time = asyncio.Lock()

    def add(self, part: Part, image: bytes | None) -> None:
        self._entries[part.key] = _Entry(part, image)
        self.last = part
        if part.verdict != "OK":
            self.rejects.appendleft(part)
        wanted = {part.key, *self._named, *(reject.key for reject in self.rejects)}
        for key in self._entries.keys() - wanted:
            del self._entries[key]
        held = 0
        for entry in reversed(self._entries.values()):
            held += len(entry.image or b"")
            if held > MAX_IMAGE_BYTES:
                entry.image = None

    def keep(self, part: Part) -> None:
        """Hold on to a part that a page was told of, since newer ones may come before it asks for the picture."""
        if part.key not in self._named:
            self._named.append(part.key)

    async def picture(self, key: str) -> bytes | None:
        """Return a part's image as a JPEG, or None if it cannot be read or is no longer held."""
        async with self._one_at_a_time:
            entry = self._entries.get(key)
            if entry and entry.image:
                entry.picture = await asyncio.to_thread(_drawn, entry.part, entry.image)
                entry.image = None
            return entry.picture if entry else None


def _drawn(part: Part, image: bytes) -> bytes | None:
    """The picture in 8 bits, with the model's region. The page adds the boxes, whose captions may be in any script."""
    try:
        size = encoded_size(image)
        if size.pixels > LARGE_PIXELS and part.frame is None:  # it was too large to be judged, too
            return None
        return draw(read_image(image), part.card, [], side=min(PICTURE_SIDE, max(size.width, size.height)))
    except ImageError:
        return None
