"""The MLflow model registry: versions, the champion, and the history of who was champion when and why."""

import getpass
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project, servers
from defectflow.runtime import Card
from defectflow.stores.connection import connect
from defectflow.stores.locking import LEASE, exclusive, registered
from defectflow.stores.tracking import MODEL_FOLDER, Run

if TYPE_CHECKING:  # its imports would double the time that a pull takes
    from defectflow.evaluation.gate import Decision

CHAMPION, CHALLENGER = "champion", "challenger"
MAX_REASON = 1000
_HISTORY = "history."
_JSON_TAGS = ("settings", "test", "reasons", "ahead")

Action = Literal["promoted", "approved", "rollback"]


@dataclass(frozen=True)
class Event:
    time: str
    action: Action
    version: int
    previous: int | None
    who: str
    reason: str


class Registry:
    def __init__(self, project: Project) -> None:
        self.name = project.params.model.name
        self.project, self._client = project, connect(project)

    def champion(self) -> int | None:
        return self._aliases().get(CHAMPION)

    def versions(self) -> list[dict[str, Any]]:
        aliases = self._aliases()
        return [
            {
                "version": int(version.version),
                "aliases": [alias for alias, number in aliases.items() if number == int(version.version)],
                "created": _timestamp(version.creation_timestamp / 1000),
                "run_id": version.run_id,
                **{key: json.loads(value) if key in _JSON_TAGS else value for key, value in version.tags.items()},
            }
            for version in self._versions()
        ]

    def history(self) -> list[Event]:
        """An event is written before its alias moves, so one after which the champion stayed never happened."""
        events = self._events()
        champions = [*(event.previous for event in events[1:]), self.champion()]
        return [event for event, after in zip(events, champions, strict=False) if after != event.previous]

    def was_champion(self, version: int | None) -> bool:
        return any(event.version == version for event in self.history())

    def version_of(self, run_id: str) -> int | None:
        return next((int(version.version) for version in self._versions() if version.run_id == run_id), None)

    def dataset_of(self, version: int) -> str:
        return str(self._version(version).tags["dataset"])

    def settings_of(self, version: int) -> dict[str, Any]:
        return dict(json.loads(self._version(version).tags.get("settings", "{}")))

    def ahead_of(self, version: int) -> list[int]:
        """Return the earlier champions that scored better when the gate promoted `version`, if they still exist."""
        tags = self._version(version).tags
        ahead = json.loads(tags.get("ahead", "[]")) if tags.get("outcome") == "promoted" else []
        return [int(other.version) for other in self._versions() if int(other.version) in ahead]

    def register(
        self, run_id: str, decision: "Decision", compared_with: int | None, facts: Mapping[str, Any]
    ) -> int | None:
        """Carry out the gate's decision. Doing so again after a crash makes no second version."""
        if decision.outcome == "rejected":
            return None
        with self._locked() as require_held:
            if self.was_champion(version := self.version_of(run_id)):
                return version
            if (champion := self.champion()) != compared_with:
                raise ServiceError(
                    f"The champion changed from version {compared_with} to {champion} while the candidate was "
                    "being judged. Run again to compare with the new one; the training is kept."
                )
            facts = {**facts, "outcome": decision.outcome, "reasons": [r[:MAX_REASON] for r in decision.reasons[:6]]}
            facts["ahead"] = decision.ahead
            tags = {
                key: json.dumps(value, ensure_ascii=False) if key in _JSON_TAGS else value
                for key, value in facts.items()
            }
            if version is None:
                if self._model() is None:
                    self._client.create_registered_model(self.name)
                source = f"{self._client.get_run(run_id).info.artifact_uri}/{MODEL_FOLDER}"
                version = int(self._client.create_model_version(self.name, source, run_id, tags).version)
            else:
                for key, value in tags.items():
                    self._client.set_model_version_tag(self.name, str(version), key, value)
            if decision.outcome == "promoted":
                self._crown(version, "promoted", " ".join(decision.reasons)[:MAX_REASON], require_held)
            else:
                self._client.set_registered_model_alias(self.name, CHALLENGER, str(version))
            return version

    def approve(self, version: int, reason: str) -> None:
        if not reason.strip():
            raise InputError("An approval needs a reason.")
        with self._locked() as require_held:
            self._version(version)
            if version == self.champion():
                raise InputError(f"Version {version} is the champion already.")
            self._crown(version, "approved", reason, require_held)

    def rollback(self, reason: str) -> int:
        """Restore the champion before this one. A second rollback goes further back, not forth again."""
        with self._locked() as require_held:
            line: list[int | None] = []
            for event in self.history():
                line = line[:-1] if event.action == "rollback" else [*line, event.version]
            champion = self.champion()
            earlier = line[:-1] if line[-1:] == [champion] else line  # the alias may have been moved by hand
            if not earlier or (version := earlier[-1]) is None:
                raise InputError(f"{self.name} has no earlier champion to go back to.")
            self._version(version)
            self._crown(version, "rollback", reason, require_held)
            return version

    def download(self, version: int, artifact: str, folder: Path) -> Path:
        """A file or folder from the run that made `version`."""
        return Run(self.project, str(self._version(version).run_id)).download(artifact, folder)

    def fetch(self, version: int, folder: Path) -> None:
        """The model's folder, with its name and version added to its card."""
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".pull-") as scratch:
            self.download(version, MODEL_FOLDER, Path(scratch)).rename(folder)
        card = Card.load(folder)
        replace(card, lineage=card.lineage | {"name": self.name, "version": version}).save(folder)

    def _crown(self, version: int, action: Action, reason: str, require_held: Callable[[], None]) -> None:
        if len(reason) > MAX_REASON:
            raise InputError(f"A reason may have at most {MAX_REASON:,} characters.")
        event = Event(_timestamp(datetime.now(UTC).timestamp()), action, version, self.champion(), _user(), reason)
        key = f"{_HISTORY}{len(self._events()):06}"
        require_held()
        self._client.set_registered_model_tag(self.name, key, json.dumps(asdict(event), ensure_ascii=False))
        require_held()
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version))
        if self._aliases().get(CHALLENGER) == version:
            self._client.delete_registered_model_alias(self.name, CHALLENGER)

    @contextmanager
    def _locked(self) -> Iterator[Callable[[], None]]:
        """Yields a check that the lock is still held. Other folders can reach any registry but the project's own."""
        shared = any(servers())
        with (
            self.project.lock("registry", seconds=2 * LEASE),
            exclusive(self._client, f"{self.name}.lock") if shared else nullcontext(lambda: None) as require_held,
        ):
            yield require_held

    def _model(self) -> RegisteredModel | None:
        return registered(self._client, self.name)

    def _aliases(self) -> dict[str, int]:
        model = self._model()
        return {alias: int(version) for alias, version in model.aliases.items()} if model else {}

    def _events(self) -> list[Event]:
        model = self._model()
        tags = sorted(model.tags.items()) if model else []
        return [Event(**json.loads(value)) for key, value in tags if key.startswith(_HISTORY)]

    def _versions(self) -> list[ModelVersion]:
        found = self._client.search_model_versions(f"name = '{self.name}'") if self._model() else []
        return sorted(found, key=lambda version: int(version.version))

    def _version(self, number: int) -> ModelVersion:
        known = {int(version.version): version for version in self._versions()}
        if number not in known:
            raise InputError(f"{self.name} has no version {number}. It has: {', '.join(map(str, known)) or 'none'}.")
        return known[number]


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
