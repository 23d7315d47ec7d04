"""Telling the webhook of each episode of drift, once. It works in the small install."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from defectflow.errors import InputError
from defectflow.files import write_atomically
from defectflow.results import from_json, to_json
from defectflow.results.drift import DriftResult, Episode, StationDrift
from defectflow.steps import notify
from defectflow.steps.monitor import FOLDER

_TOLD_FILE = "told.json"
_NEVER = "1970-01-01T00:00:00+00:00"


@dataclass(frozen=True)
class _Told:
    """What the webhook knows of one station."""

    until: str
    """It knows of the episodes that were noticed up to this time."""
    is_drifting: bool


def alert(folder: Path, result: DriftResult) -> None:
    """Send a message for each episode that is news.

    An episode counts as told once the webhook has taken it, so the next check sends what an outage kept back.
    """
    path = folder / FOLDER / _TOLD_FILE
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        known = _read(path)
        told = dict(known or {})
        for key, streams in _by_title(result.stations).items():
            before = None if known is None else known.get(key) or _of_a_new_station(known)
            for stream in streams:
                for episode in _news(stream, before):
                    notify.notify(notify.drift_message(stream, episode, folder, result.report))
                    told[key] = _Told(episode.noticed, episode.until is None)
                    write_atomically(path, json.dumps(to_json(told)))
            last_part = max((each.last_part for each in streams), key=datetime.fromisoformat)
            told[key] = _Told(last_part, any(each.drift for each in streams))
        write_atomically(path, json.dumps(to_json(told)))


def _by_title(stations: Sequence[StationDrift]) -> dict[str, list[StationDrift]]:
    """A station is listed twice while a version of another input size takes over."""
    titled = defaultdict(list)
    for station in stations:
        titled[station.title.lower()].append(station)
    return titled


def _of_a_new_station(known: dict[str, _Told]) -> _Told:
    """All is news that has happened there since the last check."""
    last_check = max((each.until for each in known.values()), key=datetime.fromisoformat, default=_NEVER)
    return _Told(last_check, is_drifting=False)


def _news(station: StationDrift, told: _Told | None) -> list[Episode]:
    """Return the episodes since the last check, also one that is already over. A first check tells only of now."""
    lasting = [episode for episode in station.episodes if episode.until is None]
    if told is None:
        return lasting[-1:]
    until = datetime.fromisoformat(told.until)
    news = [episode for episode in station.episodes if datetime.fromisoformat(episode.noticed) > until]
    if lasting and not told.is_drifting and lasting[-1] not in news:  # such as after the clock was put back
        news.append(lasting[-1])
    return news


def _read(path: Path) -> dict[str, _Told] | None:
    """Return what the webhook knows, by station, or None before the first check."""
    try:
        return {key: from_json(_Told, each) for key, each in json.loads(path.read_bytes()).items()}
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged. Delete it, and an episode that lasts is told once more.") from error
