"""Reading a record as streams: the parts of one station that versions of one model saw in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from defectflow.monitoring.drift.blocks import BLOCK, Blocks, Rows
from defectflow.monitoring.drift.indicators import OF_PICTURE, part_values
from defectflow.monitoring.drift.spells import SHORTEST
from defectflow.recording.reader import Record, RecordedModel, Search, Series

_IDLE = 7 * 24 * 3600  # seconds behind the record's last part, after which a station is taken to be out of use


class Source(NamedTuple):
    """What the parts of a stream have in common. Their pictures' values can be compared with each other."""

    station: str
    """In lower case, and empty if none was given."""
    name: str | None
    input_size: int
    window: tuple[float, float] | None


@dataclass
class Stream:
    """The parts of one source, summed up as they are read."""

    station: str
    models: dict[int, RecordedModel] = field(default_factory=dict)
    """By their numbers in the record."""
    parts: int = 0
    _pieces: list[Blocks] = field(default_factory=list)
    _tail: list[Rows] = field(default_factory=list)
    """The last rows: those that fill no block yet, and always at least one."""

    def add(self, rows: Rows) -> None:
        waiting = self.parts % BLOCK
        self.parts += len(rows.numbers)
        rows = Rows.joined([*self._tail, rows]) if waiting else rows
        whole = len(rows.numbers) // BLOCK * BLOCK
        if whole or not self._pieces:
            self._pieces.append(Blocks.of(rows.at(slice(whole))))
        self._tail = [rows.at(np.arange(len(rows.numbers)) >= min(whole, len(rows.numbers) - 1))]

    @property
    def model(self) -> RecordedModel:
        """The model that judged the last part."""
        return self.models[int(self._tail[0].models[-1])]

    @property
    def last_time(self) -> float:
        return float(self._tail[0].times[-1])

    @property
    def last_number(self) -> int:
        return int(self._tail[0].numbers[-1])

    def blocks_after(self, number: int) -> int:
        """Count the blocks that end after the part with this number."""
        return sum(int((piece.numbers[:, 1] > number).sum()) for piece in self._pieces)

    def blocks(self) -> Blocks:
        """Return the whole blocks. Scores and verdicts count only where the latest model gave them."""
        blocks = Blocks.joined(self._pieces)
        same = [number for number, model in self.models.items() if model.fingerprint == self.model.fingerprint]
        return blocks.without(~np.isin(blocks.models, same)[:, None] & ~OF_PICTURE)


def read_streams(record: Record, since: float | None = None) -> list[Stream]:
    """Return the streams that are still running, by station."""
    streams: dict[Source, Stream] = {}
    for series in record.series(Search(since=since)):
        for source, station, rows in _split(series):
            stream = streams.setdefault(source, Stream(station))
            stream.models.update({number: series.models[number] for number in np.unique(rows.models).tolist()})
            stream.add(rows)
    newest = max((stream.last_time for stream in streams.values()), default=0)
    ordered = sorted(streams, key=lambda source: (source.station, source.name or ""))
    stations = [[streams[source] for source in own] for _, own in groupby(ordered, lambda source: source.station)]
    return [stream for station in stations for stream in _running(station, newest)]


def rows_between(record: Record, stream: Stream, first: int, last: int) -> Rows:
    """Read a stream's parts again, from one of their numbers to another."""
    wanted = _source(stream.station, stream.model)
    pages = record.series(Search(first=first, last=last))
    return Rows.joined([rows for series in pages for source, _, rows in _split(series) if source == wanted])


def _source(station: str, model: RecordedModel) -> Source:
    return Source(station.lower(), model.name, model.card.input_size, model.card.window)


def _split(series: Series) -> Iterator[tuple[Source, str, Rows]]:
    """Yield the rows of each source, with its station as it was written."""
    numbers, model_places = np.unique(series.model_ids, return_inverse=True)
    models = [series.models[number] for number in numbers.tolist()]
    thresholds = np.array([model.card.threshold for model in models])[model_places]
    values = part_values(series.looks, series.verdicts, series.top_scores, thresholds, series.novelties)
    rows = Rows(series.numbers, series.times, series.model_ids, values)

    stations, station_places = np.unique(series.stations, return_inverse=True)
    pairs = station_places * len(models) + model_places
    sources: dict[Source, list[int]] = {}
    for pair in np.unique(pairs).tolist():
        sources.setdefault(_source(str(stations[pair // len(models)]), models[pair % len(models)]), []).append(pair)
    for source, own in sources.items():
        yield source, str(stations[own[0] // len(models)]), rows.at(np.isin(pairs, own))


def _running(streams: list[Stream], newest: float) -> list[Stream]:
    """Leave out those of a station's streams that have long been silent, or after which it went on with another."""
    return [
        stream
        for stream in streams
        if stream.last_time >= newest - _IDLE
        and all(other.blocks_after(stream.last_number) < SHORTEST for other in streams if other is not stream)
    ]
