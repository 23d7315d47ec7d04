"""Moving a registered model's aliases, with every move of the champion recorded in its tags.

A move is announced in one tag, then made, then recorded. So a crash at any point leaves a history that is true.
"""

import json
from collections.abc import Callable
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel

from defectflow.errors import InputError
from defectflow.results import from_json, to_json
from defectflow.results.models import Action, Event
from defectflow.stores.champion import CHALLENGER, CHAMPION
from defectflow.stores.history import completed, last_champion, moved_by_hand
from defectflow.stores.lock import registered
from defectflow.stores.tracking import current_user

MAX_REASON = 1000
_HISTORY = "history."
_ANNOUNCED = "moving"


class Aliases:
    """The aliases of one registered model. Call the methods that write only while holding the registry's lock."""

    def __init__(self, client: MlflowClient, name: str) -> None:
        self._client = client
        self._name = name

    def all(self) -> dict[str, int]:
        model = registered(self._client, self._name)
        return _aliases(model) if model else {}

    def history(self) -> list[Event]:
        model = registered(self._client, self._name)
        return completed([*_recorded(model).values(), *_unrecorded(model)]) if model else []

    def is_recorded(self) -> bool:
        """Tell whether the tags hold every move up to the champion of now."""
        model = registered(self._client, self._name)
        return model is None or not (_unrecorded(model) or _ANNOUNCED in model.tags)

    def record(self) -> None:
        """Write down the move that was announced, if it was made, and any that a person has made by hand."""
        model = registered(self._client, self._name)
        if model is None:
            return
        aliases = _aliases(model)
        for number, event in enumerate(_unrecorded(model), max(_recorded(model), default=-1) + 1):
            # A challenger was measured against the old champion. After a rollback it still awaits a person.
            is_outdated = event.action in ("promoted", "approved") or aliases.get(CHALLENGER) == event.version
            if CHALLENGER in aliases and is_outdated:
                self._client.delete_registered_model_alias(self._name, CHALLENGER)
            self._write(f"{_HISTORY}{number:06}", event)
        if _ANNOUNCED in model.tags:
            self._client.delete_registered_model_tag(self._name, _ANNOUNCED)

    def set_champion(self, version: int, action: Action, reason: str, require_held: Callable[[], None]) -> None:
        if len(reason) > MAX_REASON:
            raise InputError(f"A reason may have at most {MAX_REASON:,} characters.")
        self.record()
        event = Event(_now(), action, version, self.all().get(CHAMPION), current_user(), reason)
        require_held()
        self._write(_ANNOUNCED, event)
        require_held()
        self._client.set_registered_model_alias(self._name, CHAMPION, str(version))
        self.record()

    def set_challenger(self, version: int) -> None:
        self.record()
        self._client.set_registered_model_alias(self._name, CHALLENGER, str(version))

    def clear_challenger(self) -> None:
        self._client.delete_registered_model_alias(self._name, CHALLENGER)

    def _write(self, key: str, event: Event) -> None:
        self._client.set_registered_model_tag(self._name, key, json.dumps(to_json(event), ensure_ascii=False))


def _aliases(model: RegisteredModel) -> dict[str, int]:
    return {alias: int(version) for alias, version in model.aliases.items()}


def _event(tag: str) -> Event:
    return from_json(Event, json.loads(tag))


def _recorded(model: RegisteredModel) -> dict[int, Event]:
    numbers = {key: key.removeprefix(_HISTORY) for key in sorted(model.tags) if key.startswith(_HISTORY)}
    return {int(number): _event(model.tags[key]) for key, number in numbers.items() if number.isdigit()}


def _unrecorded(model: RegisteredModel) -> list[Event]:
    """Return the moves that lead from the end of the record to the champion of now."""
    champion = _aliases(model).get(CHAMPION)
    last = last_champion(list(_recorded(model).values()))
    if last == champion:
        return []
    if _ANNOUNCED in model.tags:
        announced = _event(model.tags[_ANNOUNCED])
        if (announced.previous, announced.version) == (last, champion):
            return [announced]
    return [moved_by_hand(last, champion, _now())]


def timestamp(seconds: float) -> str:
    """Write a Unix time in ISO form, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _now() -> str:
    return timestamp(datetime.now(UTC).timestamp())
