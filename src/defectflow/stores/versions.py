"""The versions of one registered model in MLflow: their tags as records, and where their files lie."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion

from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.results import JsonObject, from_json, to_json
from defectflow.results.models import RegisteredVersion, VersionFacts
from defectflow.stores.aliases import MAX_REASON, Aliases, timestamp
from defectflow.stores.lock import registered
from defectflow.stores.tracking import MODEL_FOLDER
from defectflow.stores.version_files import VersionFiles, source_of

if TYPE_CHECKING:  # its imports would double the time that a pull takes
    from defectflow.evaluation.gate import Decision

_JSON_TAGS = ("settings", "test", "reasons", "ahead", "has_weights", "parent", "judged_by", "open_against")
_FILES = "files"
"""The tag that says where a version's own copy is: `_AT_SOURCE`, or a version of the model NAME.copies."""
_AT_SOURCE = "source"
_REASONS_KEPT = 6


@dataclass(frozen=True)
class CopiedFiles:
    """A run's files, copied so that a version can be made of them."""

    run_id: str
    model: LoggedModel
    has_weights: bool


class Versions:
    """Reads and writes the versions of a project's model. It knows nothing of which one should be champion."""

    def __init__(self, client: MlflowClient, project: Project) -> None:
        self._client = client
        self._project = project
        self._name = project.params.model.name
        self._copies = f"{self._name}.copies"

    def all(self) -> list[RegisteredVersion]:
        """Return every version, oldest first."""
        aliases = Aliases(self._client, self._name).all()
        return [_record(version, aliases) for version in self._search(self._name)]

    def get(self, number: int) -> RegisteredVersion:
        """Return one version. A number that the registry lacks is an `InputError`."""
        return _record(self._find(number), Aliases(self._client, self._name).all())

    def files(self, number: int) -> VersionFiles:
        """Return a version's files: its own copy if it has one, or else those of its run."""
        version = self._find(number)
        place = version.tags.get(_FILES, _AT_SOURCE)
        if place != _AT_SOURCE:
            copies = [copy for copy in self._search(self._copies) if str(copy.version) == place]
            version = next((copy for copy in copies if copy.tags.get("copy_of") == str(number)), version)
        return VersionFiles.at(self._client, str(version.source))

    def copy_run(self, run_id: str) -> CopiedFiles:
        """Copy the files that a version needs out of its run. That may take long, so hold no lock meanwhile."""
        files = VersionFiles.at(self._client, self._client.get_run(run_id).info.artifact_uri)
        return CopiedFiles(run_id, files.copy(self._client, self._project, run_id), files.has_weights())

    def create(self, copied: CopiedFiles, facts: VersionFacts, decision: "Decision", champion: int | None) -> int:
        """Register a new version, which was compared with `champion`, and return its number."""
        files = {_FILES: _AT_SOURCE, "has_weights": copied.has_weights}
        tags = _as_tags(_described(facts, decision, champion) | files)
        return self._add(self._name, copied.run_id, copied.model, tags)

    def record_decision(self, number: int, facts: VersionFacts, decision: "Decision", champion: int | None) -> None:
        """Replace a version's test figures and decision by later ones. What it was trained on stays as it is."""
        self._tag(number, _described(VersionFacts(test=facts.test, judged_by=facts.judged_by), decision, champion))

    def record_shadow(self, number: int, decision: "Decision", run_id: str) -> None:
        """Replace a version's decision by that of a shadow test. The figures of the gate's test stay."""
        self._tag(number, {"shadow_run": run_id, **_outcome(decision)})

    def close_to_shadow(self, number: int) -> None:
        """Take back that a shadow test may promote a version."""
        if self.get(number).open_against is not None:
            self._tag(number, {"open_against": None})

    def give_own_copy(self, version: RegisteredVersion) -> None:
        """Copy the files of a version that 0.1.0 left in its run.

        A version's source cannot be changed, so a version of a second model points to the copy.
        """
        files = self.files(version.version)
        if version.run_id and MODEL_FOLDER in files.names():
            copy = files.copy(self._client, self._project, version.run_id)
            number = self._add(self._copies, version.run_id, copy, {"copy_of": str(version.version)})
            self._client.set_model_version_tag(self._name, str(version.version), _FILES, str(number))

    def _tag(self, number: int, values: JsonObject) -> None:
        for key, value in _as_tags(values).items():
            self._client.set_model_version_tag(self._name, str(number), key, value)

    def _add(self, name: str, run_id: str, copy: LoggedModel, tags: dict[str, str]) -> int:
        if registered(self._client, name) is None:
            self._client.create_registered_model(name)
        created = self._client.create_model_version(name, source_of(copy), run_id, tags, model_id=copy.model_id)
        return int(created.version)

    def _search(self, name: str) -> list[ModelVersion]:
        found = self._client.search_model_versions(f"name = '{name}'") if registered(self._client, name) else []
        return sorted(found, key=lambda version: int(version.version))

    def _find(self, number: int) -> ModelVersion:
        known = {int(version.version): version for version in self._search(self._name)}
        if number not in known:
            raise InputError(f"{self._name} has no version {number}. It has: {', '.join(map(str, known)) or 'none'}.")
        return known[number]


def _record(version: ModelVersion, aliases: dict[str, int]) -> RegisteredVersion:
    number = int(version.version)
    tags = {key: _parsed(value) if key in _JSON_TAGS else value for key, value in version.tags.items()}
    own = {
        "version": number,
        "aliases": [alias for alias, target in aliases.items() if target == number],
        "created": timestamp(version.creation_timestamp / 1000),
        "run_id": version.run_id,
    }
    return from_json(RegisteredVersion, tags | own)


def _parsed(tag: str) -> object:
    """A tag that a person has edited into something other than JSON must not hold up a rollback or a pull."""
    try:
        return json.loads(tag)
    except ValueError:
        return None


def _described(facts: VersionFacts, decision: "Decision", champion: int | None) -> JsonObject:
    # This goes first, so that a crash between two tags leaves no version open that should not be.
    opening = {"open_against": champion if decision.open_to_shadow else None}
    return {**opening, **to_json(facts), **_outcome(decision)}


def _outcome(decision: "Decision") -> JsonObject:
    reasons = [reason[:MAX_REASON] for reason in decision.reasons[:_REASONS_KEPT]]
    return {"outcome": decision.outcome, "reasons": reasons, "ahead": decision.ahead}


def _as_tags(values: JsonObject) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False) if key in _JSON_TAGS else value for key, value in values.items()}
