"""What is handed to a record about one part."""

import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from defectflow.runtime import Card, Inspection
from defectflow.runtime.look import packed_look
from defectflow.runtime.records import InspectionRecord


@dataclass(frozen=True)
class Origin:
    """Where an image came from, as far as the client says."""

    file: str | None = None
    part_id: str | None = None
    station: str | None = None
    time: float = field(default_factory=time.time)
    """When it was judged, in seconds since 1970."""
    key: str | None = None
    """An entry is recorded once for each key, however often it is handed in."""


class StoredReadings(NamedTuple):
    """What was measured in a part's image, by which drift shows. What was not measured is None."""

    width: int | None = None
    height: int | None = None
    top_score: float | None = None
    novelty: float | None = None
    look: bytes | None = None
    """What `packed_look` gives."""

    @classmethod
    def of(cls, inspection: Inspection) -> Self:
        survey, top_score, novelty = inspection.readings
        width, height = inspection.frame or (None, None)
        return cls(width, height, top_score, novelty, None if survey is None else packed_look(survey))


@dataclass(frozen=True)
class Entry:
    """One part, on its way into a record."""

    origin: Origin
    card: Card
    result: InspectionRecord
    milliseconds: float
    readings: StoredReadings
    image: bytes | None = None
    """The image's file, if it is to be kept."""
    is_sampled: bool = False
    """Whether chance chose it, whatever its verdict."""

    @classmethod
    def of(cls, inspection: Inspection, card: Card, image: bytes | None, seconds: float, origin: Origin) -> Self:
        """Make the entry for an inspection. It has the detections that matter, whatever `min_score` listed."""
        result = inspection.listed_by_default().record()
        return cls(origin, card, result, round(1000 * seconds, 2), StoredReadings.of(inspection), image)

    @property
    def is_ok(self) -> bool:
        return self.result["verdict"] == "OK"


@dataclass(frozen=True)
class Gap:
    """Some parts that were judged, but whose rows could not be written."""

    start: float
    end: float
    parts: int


def stored_card(text: str) -> Card:
    """Read what a card's `to_json` gave."""
    return Card.from_fields({key: value for key, value in json.loads(text).items() if key != "checksum"})


def local_time(seconds: float) -> str:
    """Return a time in ISO 8601, on this machine's clock and with its offset."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")
