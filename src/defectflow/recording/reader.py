"""Reading a record, also while it is being written."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from defectflow.errors import InputError, ServiceError
from defectflow.recording.database import DATABASE_FILE, connect, has_tables, split_path, storable
from defectflow.recording.entries import Gap, stored_card
from defectflow.recording.kept_images import image_path
from defectflow.runtime import Card
from defectflow.runtime.records import InspectionRecord, Verdict

_PATIENCE = 10
_PAGE = 10_000  # rows to a query. The writer gets its turn between two
_LAST_NUMBER = 2**62
Row = tuple[Any, ...]


@dataclass(frozen=True)
class RecordedModel:
    """A model that judged some of a record's parts."""

    name: str | None
    version: int | None
    checksum: str
    """The SHA-256 of its network file."""
    fingerprint: str
    """A digest of all that decides a verdict, such as the network and the threshold."""
    card_json: str

    @cached_property
    def card(self) -> Card:
        return stored_card(self.card_json)


@dataclass(frozen=True)
class Part:
    """One row of a record."""

    number: int
    """Its place in the record, from 1."""
    time: float
    """When it was judged, in seconds since 1970."""
    file: str | None
    part_id: str | None
    station: str | None
    model: RecordedModel
    result: InspectionRecord
    milliseconds: float
    image: Path | None
    """The file as it came, if it is still kept."""
    is_sampled: bool
    """Whether its image is in the random sample, in which each verdict has the share that it has on the line."""

    @property
    def verdict(self) -> Verdict:
        return self.result["verdict"]


@dataclass(frozen=True)
class Series:
    """Consecutive parts of a record, as columns."""

    models: Mapping[int, RecordedModel]
    """By the values of `model_ids`."""
    model_ids: NDArray[np.int64]
    numbers: NDArray[np.int64]
    times: NDArray[np.float64]
    verdicts: NDArray[np.str_]
    stations: NDArray[np.str_]
    """Empty where none was given."""
    widths: NDArray[np.float64]
    """What was not measured is NaN, here and in the next three."""
    heights: NDArray[np.float64]
    top_scores: NDArray[np.float64]
    novelties: NDArray[np.float64]
    looks: Sequence[bytes | None]
    """What `packed_look` gave, or None for an image that was never decoded."""


@dataclass(frozen=True)
class Search:
    """Which parts are wanted. All that is given must hold."""

    text: str | None = None
    """A part's id, or its file's name or path, in any letter case. `*` stands for any text."""
    since: float | None = None
    until: float | None = None
    """Not included."""
    verdicts: Sequence[Verdict] = ()
    station: str | None = None
    key_prefix: str = ""
    first: int = 1
    last: int = _LAST_NUMBER
    """The range of the parts' numbers."""
    has_image: bool = False
    is_sampled: bool = False
    model: str | None = None
    """The name of the model that judged them."""


_ALL = Search()


def is_record(folder: Path) -> bool:
    return (folder / DATABASE_FILE).is_file()


class Record:
    """A record, opened for reading. Use it in a `with` block."""

    def __init__(self, folder: Path) -> None:
        if not is_record(folder):
            raise InputError(f"{folder} is not a record: it has no {DATABASE_FILE}. --record DIR writes one.")
        self.folder = folder
        self._models: dict[int, RecordedModel] = {}
        try:
            self._connection = connect(folder, _PATIENCE)
            self._has_tables = has_tables(self._connection, folder)
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def count(self, search: Search = _ALL) -> int:
        return self.pin(search)[0]

    def pin(self, search: Search, newest: int | None = None) -> tuple[int, Search]:
        """Count the parts that match now, and return a search for just those, or for the `newest` of them."""
        condition, values = _condition(search)
        is_ranged = (search.first, search.last) != (_ALL.first, _ALL.last)
        number = "number" if is_ranged else "+number"  # the sign leaves SQLite to the other indexes
        query = f"SELECT count(*), min(number), max(number) FROM parts WHERE {number} BETWEEN ? AND ? AND {condition}"
        count, first, last = next(iter(self._rows(query, [search.first, search.last, *values])), (0, None, None))
        pinned = replace(search, first=first or 1, last=last or 0)
        if newest and count > newest:
            pinned = replace(pinned, first=next(self._pages("1", "", pinned, True, newest))[-1][0])
        return count, pinned

    def models(self) -> list[RecordedModel]:
        """Return the models, in the order in which each judged its first part."""
        return [self._model(model) for (model,) in self._rows("SELECT id FROM models ORDER BY id")]

    def gaps(self) -> list[Gap]:
        """Return the times in which parts were judged, but got no row."""
        return [Gap(*row) for row in self._rows("SELECT start, end, parts FROM gaps ORDER BY start")]

    def parts(self, search: Search = _ALL, *, newest_first: bool = False) -> Iterator[Part]:
        """Yield the parts that match, in the order of their numbers. Memory does not grow with the record."""
        columns = "time, folder || name, part_id, station, model, verdict, json, milliseconds, path, is_sampled"
        joins = "LEFT JOIN findings USING (number) LEFT JOIN images USING (number)"
        for page in self._pages(columns, joins, search, newest_first, _PAGE // 10):
            for part in map(self._part, page):
                if part.image or not (search.has_image or search.is_sampled):
                    yield part

    def series(self, search: Search = _ALL) -> Iterator[Series]:
        """Yield the parts that match as columns, some thousands at a time, in the order of their numbers."""
        columns = "model, time, verdict, coalesce(station, ''), look, width, height, top_score, novelty"
        for page in self._pages(columns, "CROSS JOIN readings USING (number)", search, False, _PAGE):
            numbers, model_ids, times, verdicts, stations, looks, *readings = zip(*page, strict=True)
            widths, heights, top_scores, novelties = np.array(readings, np.float64)
            yield Series(
                models={model: self._model(model) for model in set(model_ids)},
                model_ids=np.array(model_ids, np.int64),
                numbers=np.array(numbers, np.int64),
                times=np.array(times, np.float64),
                verdicts=np.array(verdicts),
                stations=np.array(stations),
                widths=widths,
                heights=heights,
                top_scores=top_scores,
                novelties=novelties,
                looks=looks,
            )

    def _pages(self, columns: str, joins: str, search: Search, newest_first: bool, size: int) -> Iterator[list[Row]]:
        condition, values = _condition(search)
        order = "DESC" if newest_first else "ASC"
        query = f"SELECT number, {columns} FROM parts NOT INDEXED {joins} WHERE number BETWEEN ? AND ? AND {condition}"
        first = search.first
        last = search.last
        while True:
            page = self._rows(f"{query} ORDER BY number {order} LIMIT {size}", [first, last, *values])
            if page:
                yield page
            if len(page) < size:
                return
            if newest_first:
                last = page[-1][0] - 1
            else:
                first = page[-1][0] + 1

    def _part(self, row: Row) -> Part:
        number, time, file, part_id, station, model, verdict, findings, milliseconds, stored, is_sampled = row
        result = cast(InspectionRecord, {"verdict": verdict, "detections": [], **json.loads(findings or "{}")})
        path = image_path(self.folder, stored) if stored else None
        image = path if path and path.is_file() else None
        is_sampled = bool(image and is_sampled)
        return Part(number, time, file, part_id, station, self._model(model), result, milliseconds, image, is_sampled)

    def _model(self, model: int) -> RecordedModel:
        if model not in self._models:
            query = "SELECT name, version, checksum, fingerprint, card FROM models WHERE id = ?"
            self._models[model] = RecordedModel(*self._rows(query, [model])[0])
        return self._models[model]

    def _rows(self, query: str, values: Sequence[object] = ()) -> list[Row]:
        try:
            return self._connection.execute(query, values).fetchall() if self._has_tables else []
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: sqlite3.Error) -> ServiceError:
        return ServiceError(f"The record in {self.folder} cannot be read: {error}.")


def _condition(search: Search) -> tuple[str, list[object]]:
    """Return a search as SQL, without its range of numbers, and the values of the question marks in it."""
    terms: list[tuple[str, Sequence[object]]] = [("1", [])]
    if search.text is not None:
        terms.append(_text_condition(search.text))
    if search.since is not None:
        terms.append(("time >= ?", [search.since]))
    if search.until is not None:
        terms.append(("time < ?", [search.until]))
    if search.verdicts:
        terms.append((f"verdict IN ({', '.join('?' * len(search.verdicts))})", search.verdicts))
    if search.station is not None:
        terms.append(("coalesce(station, '') = ? COLLATE NOCASE", [storable(search.station.strip())]))
    if search.key_prefix:
        terms.append(("instr(key, ?) = 1", [search.key_prefix]))
    if search.model is not None:
        terms.append(("model IN (SELECT id FROM models WHERE name = ?)", [storable(search.model)]))
    if search.has_image or search.is_sampled:
        kept = "SELECT 1 FROM images AS kept WHERE kept.number = parts.number AND kept.is_sampled >= ?"
        terms.append((f"EXISTS ({kept})", [search.is_sampled]))
    return " AND ".join(term for term, _ in terms), [value for _, values in terms for value in values]


def _text_condition(text: str) -> tuple[str, Sequence[object]]:
    """Match a part's id, or the end of its file's path, with either separator and with or without its suffix."""
    like = "LIKE ? ESCAPE '!'"
    pattern = text.replace("!", "!!").replace("%", "!%").replace("_", "!_").replace("*", "%")
    folder, name = split_path(pattern)
    is_named = f"(name {like} OR (name {like} AND name NOT {like}))"
    values = [pattern, name, f"{name}.%", "" if "*" in text else f"{name}.%.%"]
    if folder:
        is_named += f" AND '/' || replace(folder, '\\', '/') {like}"
        inner = "%" if name.startswith("%") else ""  # a leading star stands for sub-folders too
        values.append("%/" + folder.replace("\\", "/").lstrip("/") + inner)
    return f"(part_id {like} OR {is_named})", [storable(value) for value in values]
