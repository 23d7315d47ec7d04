"""The MLflow model registry: versions, the champion, and the history of who was champion when and why."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from defectflow.errors import InputError, ServiceError, without_passwords
from defectflow.files import remove
from defectflow.project import Project, servers
from defectflow.runtime import Card
from defectflow.stores.aliases import MAX_REASON, Aliases, timestamp
from defectflow.stores.champion import CHALLENGER, CHAMPION
from defectflow.stores.connection import connect
from defectflow.stores.history import Event, Succession
from defectflow.stores.lock import LEASE, exclusive, registered
from defectflow.stores.tracking import MODEL_FOLDER
from defectflow.stores.version_files import VersionFiles, source_of

if TYPE_CHECKING:  # its imports would double the time that a pull takes
    from defectflow.evaluation.gate import Decision

__all__ = ["CHALLENGER", "CHAMPION", "MissingFileError", "Registration", "Registry"]

log = logging.getLogger("defectflow.progress")

_JSON_TAGS = ("settings", "test", "reasons", "ahead")
_FILES = "files"
"""The tag that says where a version's own copy is: `_AT_SOURCE`, or a version of the model NAME.copies."""
_AT_SOURCE = "source"
_REASONS_KEPT = 6
_A_PERSON_DECIDES = 5  # the rule in docs/gate.md
_OLD_CHAMPIONS_COPIED = 10


class MissingFileError(ServiceError, FileNotFoundError):
    """A version has no such file."""


@dataclass(frozen=True)
class Registration:
    """What became of a candidate."""

    decision: "Decision"
    """The gate's, unless the registry's history overrules it."""
    version: int | None
    same_as: int | None = None
    """The version, from an earlier run, that is the same model as the candidate."""
    is_unchanged: bool = False
    """Whether that version was the champion already, so that there was nothing to do."""


class Registry:
    def __init__(self, project: Project) -> None:
        self.name = project.params.model.name
        self.project = project
        self._client = connect(project)
        self._aliases = Aliases(self._client, self.name)

    def identity(self) -> str | None:
        """Return what tells this registry from another with the same model name. It survives a move and a backup."""
        model = registered(self._client, self.name)
        return str(model.creation_timestamp) if model else None

    def champion(self) -> int | None:
        return self._aliases.all().get(CHAMPION)

    def checksum(self, version: int) -> str:
        found = self._version(version)
        return f"{found.tags.get('fingerprint')} {found.run_id}"

    def versions(self) -> list[dict[str, Any]]:
        aliases = self._aliases.all()
        return [
            {
                "version": int(version.version),
                "aliases": [alias for alias, number in aliases.items() if number == int(version.version)],
                "created": timestamp(version.creation_timestamp / 1000),
                "run_id": version.run_id,
                **{key: json.loads(value) if key in _JSON_TAGS else value for key, value in version.tags.items()},
            }
            for version in self._versions()
        ]

    def history(self) -> list[Event]:
        """Return every move of the champion alias, oldest first."""
        return self._aliases.history()

    def was_champion(self, version: int | None) -> bool:
        return version is not None and any(event.version == version for event in self.history())

    def version_of(self, run_id: str) -> int | None:
        return next((int(version.version) for version in self._versions() if version.run_id == run_id), None)

    def dataset_of(self, version: int) -> str:
        if not (dataset := self._version(version).tags.get("dataset")):
            raise InputError(f"Version {version} of {self.name} names no dataset. It was not registered by a run.")
        return str(dataset)

    def settings_of(self, version: int) -> dict[str, Any]:
        return dict(json.loads(self._version(version).tags.get("settings", "{}")))

    def ahead_of(self, version: int) -> list[int]:
        """Return the earlier champions that scored better when the gate promoted `version`, if they still exist."""
        tags = self._version(version).tags
        ahead = json.loads(tags.get("ahead", "[]")) if tags.get("outcome") == "promoted" else []
        return [int(other.version) for other in self._versions() if int(other.version) in ahead]

    def register(
        self, run_id: str, decision: "Decision", compared_with: int | None, facts: Mapping[str, Any]
    ) -> Registration:
        """Carry out the gate's decision. One model gets one version, whether after a crash or from another run.

        `facts` become the version's tags. The one named `fingerprint` is its card's.
        """
        own, same_as = self._known(run_id, facts)
        if decision.outcome == "rejected":
            return Registration(decision, None, same_as)
        copy = None
        if not (own or same_as):  # before the lock, which is held for seconds only
            files = VersionFiles.at(self._client, self._client.get_run(run_id).info.artifact_uri)
            copy = files.copy(self._client, self.project, run_id)
        with self._locked() as require_held:
            own, same_as = self._known(run_id, facts)
            version = own or same_as
            champion = self.champion()
            if self.was_champion(own) or (same_as and same_as == champion):
                self._aliases.record()
                return Registration(replace(decision, outcome="promoted"), version, same_as, same_as is not None)
            if champion != compared_with:
                raise ServiceError(
                    f"The champion changed from version {compared_with} to {champion} while the candidate was "
                    "being judged. Run again to compare with the new one; the training is kept."
                )
            if objection := Succession.of(self.history()).objection(version):
                reasons = [objection, *decision.reasons]
                decision = replace(
                    decision, outcome="inconclusive", rule=_A_PERSON_DECIDES, reasons=reasons, more_images=None
                )
            if version is None:
                version = self._create(run_id, copy, _tags(facts, decision))
            elif decision.outcome == "promoted" or not self.was_champion(version):
                # What it was trained on stays as it is, and so does the record of an earlier promotion.
                for key, value in _tags({key: facts[key] for key in facts.keys() & {"test"}}, decision).items():
                    self._client.set_model_version_tag(self.name, str(version), key, value)
            if decision.outcome == "promoted":
                self._aliases.set_champion(version, "promoted", " ".join(decision.reasons)[:MAX_REASON], require_held)
            else:
                self._aliases.set_challenger(version)
            return Registration(decision, version, same_as)

    def approve(self, version: int, reason: str) -> None:
        if not reason.strip():
            raise InputError("An approval needs a reason.")
        with self._locked() as require_held:
            self._version(version)
            if version == self.champion():
                raise InputError(f"Version {version} is the champion already.")
            self._aliases.set_champion(version, "approved", reason, require_held)

    def rollback(self, reason: str) -> int:
        """Restore the last champion before this one that still exists. A second rollback goes further back."""
        with self._locked() as require_held:
            existing = {int(version.version): version for version in self._versions()}
            for number in Succession.of(self.history()).earlier_champions():
                if number in existing and (_FILES in existing[number].tags or MODEL_FOLDER in self.files(number)):
                    self._aliases.set_champion(number, "rollback", reason, require_held)
                    return number
            raise InputError(f"{self.name} has no earlier champion to go back to.")

    def catch_up(self) -> None:
        """Record a move by hand, and copy the files of versions that 0.1.0 left in their runs.

        It does what it can: a reader may have no right to write, and the next command tries again.
        """
        aliased = self._aliases.all().values()
        if not self._aliases.is_recorded():
            with suppress(MlflowException, ServiceError, OSError), self._locked():
                self._aliases.record()
        needed = {*aliased, *Succession.of(self.history()).earlier_champions()[:_OLD_CHAMPIONS_COPIED]}
        for version in self._versions():
            if int(version.version) in needed and _FILES not in version.tags:
                try:
                    self._give_own_copy(version)
                except (MlflowException, OSError) as error:
                    log.warning(
                        "Version %s still depends on its MLflow run: %s", version.version, without_passwords(error)
                    )

    def files(self, version: int) -> list[str]:
        """Return the names of the files and folders that are kept with a version."""
        return self._files(self._version(version)).names()

    def download(self, version: int, artifact: str, folder: Path) -> Path:
        """Fetch a file or folder that is kept with a version."""
        files = self._files(self._version(version))
        if artifact not in (names := files.names()):
            if names:
                raise MissingFileError(f"Version {version} of {self.name} has no {artifact}.")
            raise MissingFileError(
                f"The files of version {version} of {self.name} are gone from MLflow, as after 'mlflow gc' on its run. "
                "Restore them from a backup, or roll back, approve another version, or delete this one."
            )
        return files.download(artifact, folder)

    def fetch(self, version: int, folder: Path) -> None:
        """Write the model's folder, with its name and version added to its card."""
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".pull-") as scratch:
            self.download(version, MODEL_FOLDER, Path(scratch)).rename(folder)
        for bytecode in list(folder.rglob("__pycache__")):  # MLflow's loader imports from a local store in place
            remove(bytecode)
        card = Card.load(folder)
        replace(card, lineage=card.lineage | {"name": self.name, "version": version}).save(folder)

    def _known(self, run_id: str, facts: Mapping[str, Any]) -> tuple[int | None, int | None]:
        """Return the version that this run made, or else the one that is the same model."""
        if own := self.version_of(run_id):
            return own, None
        wanted = facts.get("fingerprint")
        same = (int(v.version) for v in self._versions() if wanted and v.tags.get("fingerprint") == wanted)
        return None, next(same, None)

    def _create(self, run_id: str, copy: LoggedModel | None, tags: Mapping[str, str]) -> int:
        if copy is None:
            raise ServiceError("The candidate's version was deleted while it was being judged. Run again.")
        return self._add_version(self.name, run_id, copy, {**tags, _FILES: _AT_SOURCE})

    def _add_version(self, name: str, run_id: str, copy: LoggedModel, tags: dict[str, str]) -> int:
        if registered(self._client, name) is None:
            self._client.create_registered_model(name)
        return int(
            self._client.create_model_version(name, source_of(copy), run_id, tags, model_id=copy.model_id).version
        )

    def _give_own_copy(self, version: ModelVersion) -> None:
        """A version's source cannot be changed, so a version of a second model points to the copy."""
        files = self._files(version)
        if version.run_id and MODEL_FOLDER in files.names():
            copy = files.copy(self._client, self.project, version.run_id)
            number = self._add_version(f"{self.name}.copies", version.run_id, copy, {"copy_of": str(version.version)})
            self._client.set_model_version_tag(self.name, str(version.version), _FILES, str(number))

    def _files(self, version: ModelVersion) -> VersionFiles:
        if (place := version.tags.get(_FILES, _AT_SOURCE)) != _AT_SOURCE:
            copies = [copy for copy in self._versions(f"{self.name}.copies") if str(copy.version) == place]
            version = next((copy for copy in copies if copy.tags.get("copy_of") == str(version.version)), version)
        return VersionFiles.at(self._client, str(version.source))

    @contextmanager
    def _locked(self) -> Iterator[Callable[[], None]]:
        """Yields a check that the lock is still held. Other folders can reach any registry but the project's own."""
        shared = any(servers())
        with (
            self.project.lock("registry", seconds=2 * LEASE),
            exclusive(self._client, f"{self.name}.lock") if shared else nullcontext(lambda: None) as require_held,
        ):
            yield require_held

    def _versions(self, name: str | None = None) -> list[ModelVersion]:
        name = name or self.name
        found = self._client.search_model_versions(f"name = '{name}'") if registered(self._client, name) else []
        return sorted(found, key=lambda version: int(version.version))

    def _version(self, number: int) -> ModelVersion:
        known = {int(version.version): version for version in self._versions()}
        if number not in known:
            raise InputError(f"{self.name} has no version {number}. It has: {', '.join(map(str, known)) or 'none'}.")
        return known[number]


def _tags(facts: Mapping[str, Any], decision: "Decision") -> dict[str, str]:
    reasons = [reason[:MAX_REASON] for reason in decision.reasons[:_REASONS_KEPT]]
    values = {**facts, "outcome": decision.outcome, "reasons": reasons, "ahead": decision.ahead}
    return {key: json.dumps(value, ensure_ascii=False) if key in _JSON_TAGS else value for key, value in values.items()}
