"""A part that a client sent, with what became of it."""

import secrets
from dataclasses import dataclass, field

from defectflow.recording.entries import Origin
from defectflow.runtime import Card
from defectflow.runtime.records import InspectionRecord, Verdict
from defectflow.runtime.rules import Size


@dataclass(frozen=True)
class Part:
    """One request's verdict, as it is counted and shown."""

    origin: Origin
    card: Card
    result: InspectionRecord
    """With the detections that are listed by default, whatever the client asked for."""
    frame: Size | None
    """The image's size, if the network saw it."""
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    """Names it to the page. It is random, so that no picture is taken for another's after a restart."""

    @property
    def verdict(self) -> Verdict:
        return self.result["verdict"]
