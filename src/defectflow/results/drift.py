"""What `monitor` finds in a record. Times are ISO 8601, with this machine's offset from UTC."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

from defectflow.results.conversion import OPTIONAL

SignalName = Literal["light", "focus", "framing", "product", "scores", "ng_share", "error_share"]
SIGNALS: tuple[SignalName, ...] = get_args(SignalName)
TITLES = dict(
    zip(SIGNALS, ("Light", "Focus", "Framing", "Product", "Scores", "Share of NG", "Share of ERROR"), strict=True)
)


@dataclass(frozen=True)
class Signal:
    """One way in which a line can drift."""

    name: SignalName
    drifted: bool
    since: str | None
    """When the first changed part was judged. None unless it has drifted."""
    checked: bool
    """Whether there were enough parts to tell."""
    summary: str


@dataclass(frozen=True)
class Episode:
    """The signals that drifted together, now or earlier."""

    signals: list[SignalName]
    since: str
    noticed: str
    """When enough parts had come to be sure."""
    until: str | None
    """When the line was surely back. None while it lasts."""


@dataclass(frozen=True)
class StationDrift:
    """The state of one station, under the model that it runs."""

    station: str | None
    model: str | None
    version: int | None
    parts: int
    last_part: str
    has_reference: bool
    """Whether the model knows its training pictures. If not, the line is compared with its own first parts alone."""
    drift: bool
    summary: str
    signals: list[Signal]
    episodes: list[Episode]

    @property
    def title(self) -> str:
        """The station and its model, for people."""
        return ", ".join(filter(None, [self.station, self.model])) or "Line"


@dataclass(frozen=True)
class DriftResult:
    """The state of all the stations in a record."""

    drift: bool
    enough_parts: bool
    """Whether any station had enough parts to tell."""
    summary: str
    signals: list[Signal]
    """Each has drifted if it has at any station."""
    stations: list[StationDrift]
    report: str | None = None
    """The page's path."""
    report_error: str | None = field(default=None, metadata=OPTIONAL)
    """Why the page could not be written."""


def iso_time(seconds: float) -> str:
    """Return a time as these records hold it."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="microseconds")


def clock(time: str | float) -> str:
    """Return one of these times, or seconds since 1970, for people."""
    return f"{datetime.fromisoformat(time if isinstance(time, str) else iso_time(time)):%Y-%m-%d %H:%M}"
