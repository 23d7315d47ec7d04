"""The MLflow model registry: which version is champion, how that changes, and fetching a version's files."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow.exceptions import MlflowException

from defectflow.errors import InputError, ServiceError, without_passwords
from defectflow.files import remove
from defectflow.project import Project, servers
from defectflow.results import JsonObject
from defectflow.results.models import Event, RegisteredVersion, VersionFacts
from defectflow.runtime import Card
from defectflow.stores.aliases import MAX_REASON, Aliases
from defectflow.stores.champion import CHALLENGER, CHAMPION
from defectflow.stores.connection import connect
from defectflow.stores.history import Succession
from defectflow.stores.lock import LEASE, exclusive, registered
from defectflow.stores.tracking import MODEL_FOLDER
from defectflow.stores.version_files import PLAN_FILE, TRAINING_FOLDER, WEIGHTS_FILE, TrainingFiles
from defectflow.stores.versions import Versions

if TYPE_CHECKING:  # its imports would double the time that a pull takes
    from defectflow.evaluation.gate import Decision

__all__ = ["CHALLENGER", "CHAMPION", "MissingFileError", "Registration", "Registry"]

log = logging.getLogger("defectflow.progress")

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
    """A project's registered model: its versions, its champion and its challenger."""

    def __init__(self, project: Project) -> None:
        self.name = project.params.model.name
        self.project = project
        self._client = connect(project)
        self._aliases = Aliases(self._client, self.name)
        self._versions = Versions(self._client, project)

    def identity(self) -> str | None:
        """Return what tells this registry from another with the same model name. It survives a move and a backup."""
        model = registered(self._client, self.name)
        return str(model.creation_timestamp) if model else None

    def champion(self) -> int | None:
        return self._aliases.all().get(CHAMPION)

    def challenger(self) -> int | None:
        return self._aliases.all().get(CHALLENGER)

    def checksum(self, version: int) -> str:
        """Return a text that differs whenever another model has this number."""
        found = self._versions.get(version)
        return f"{found.fingerprint} {found.run_id}"

    def versions(self) -> list[RegisteredVersion]:
        """Return every version, oldest first."""
        return self._versions.all()

    def version(self, number: int) -> RegisteredVersion:
        """Return one version. A number that the registry lacks is an `InputError`."""
        return self._versions.get(number)

    def history(self) -> list[Event]:
        """Return every move of the champion alias, oldest first."""
        return self._aliases.history()

    def was_champion(self, version: int | None) -> bool:
        return version is not None and any(event.version == version for event in self.history())

    def version_of(self, run_id: str) -> int | None:
        """Return the version that a run has registered, if any."""
        return next((version.version for version in self.versions() if version.run_id == run_id), None)

    def dataset_of(self, version: int) -> str:
        """Return the hash of the dataset version that a version was trained on."""
        dataset_hash = self._versions.get(version).dataset
        if not dataset_hash:
            raise InputError(f"Version {version} of {self.name} names no dataset. It was not registered by a run.")
        return dataset_hash

    def settings_of(self, version: int) -> JsonObject:
        """Return the settings that a version was trained with, by `section.key`."""
        return self._versions.get(version).settings or {}

    def ahead_of(self, version: int) -> list[int]:
        """Return the earlier champions that scored better when `version` was promoted, if they still exist."""
        found = self._versions.get(version)
        if found.outcome != "promoted" or not found.ahead:
            return []
        return [other.version for other in self.versions() if other.version in found.ahead]

    def register(
        self, run_id: str, decision: "Decision", compared_with: int | None, facts: VersionFacts
    ) -> Registration:
        """Carry out the gate's decision. One model gets one version, whether after a crash or from another run."""
        own, same_as = self._known(run_id, facts)
        if decision.outcome == "rejected":
            if same_as:  # it may be the challenger, which has now failed a later test
                with self._locked():
                    self._versions.close_to_shadow(same_as)
            return Registration(decision, None, same_as)
        copied = None if own or same_as else self._versions.copy_run(run_id)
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
            decision = self._overruled(decision, version)
            if version is None:
                if copied is None:
                    raise ServiceError("The candidate's version was deleted while it was being judged. Run again.")
                version = self._versions.create(copied, facts, decision, champion)
            elif decision.outcome == "promoted" or not self.was_champion(version):  # an earlier promotion stays
                self._versions.record_decision(version, facts, decision, champion)
            if decision.outcome == "promoted":
                self._aliases.set_champion(version, "promoted", " ".join(decision.reasons)[:MAX_REASON], require_held)
            else:
                self._aliases.set_challenger(version)
            return Registration(decision, version, same_as)

    def settle(self, challenger: RegisteredVersion, champion: int, decision: "Decision", run_id: str) -> "Decision":
        """Carry out a shadow test's decision on the challenger as it was then, and return the final one."""
        number = challenger.version
        with self._locked() as require_held:
            if self.champion() != champion or self._versions.get(number) != challenger:
                raise ServiceError(
                    "The champion or the challenger changed while they were being compared, so nothing was decided. "
                    "Run it again; the labels are kept."
                )
            if decision.outcome == "promoted":
                decision = self._overruled(decision, number)
            if decision.outcome == "promoted" or not self.was_champion(number):  # an earlier promotion stays
                self._versions.record_shadow(number, decision, run_id)
            if decision.outcome == "promoted":
                self._aliases.set_champion(number, "promoted", " ".join(decision.reasons)[:MAX_REASON], require_held)
            elif decision.outcome == "rejected":
                self._aliases.clear_challenger()
            return decision

    def objection(self, version: int | None) -> str | None:
        """Say why the champion's history leaves it to a person to promote a version, if it does. A new one is None."""
        return Succession.of(self.history()).objection(version, [each.version for each in self.versions()])

    def approve(self, version: int, reason: str) -> None:
        """Make a version champion on a person's authority."""
        if not reason.strip():
            raise InputError("An approval needs a reason.")
        with self._locked() as require_held:
            self._versions.get(version)
            if version == self.champion():
                raise InputError(f"Version {version} is the champion already.")
            self._aliases.set_champion(version, "approved", reason, require_held)

    def rollback(self, reason: str) -> int:
        """Restore the last champion before this one that still exists. A second rollback goes further back."""
        with self._locked() as require_held:
            existing = {version.version: version for version in self.versions()}
            for number in Succession.of(self.history()).earlier_champions():
                if number in existing and (existing[number].files or MODEL_FOLDER in self.files(number)):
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
        for version in self.versions():
            if version.version in needed and version.files is None:
                try:
                    self._versions.give_own_copy(version)
                except (MlflowException, OSError) as error:
                    log.warning(
                        "Version %s still depends on its MLflow run: %s", version.version, without_passwords(error)
                    )

    def files(self, version: int) -> list[str]:
        """Return the names of the files and folders that are kept with a version."""
        return self._versions.files(version).names()

    def download(self, version: int, artifact: str, folder: Path) -> Path:
        """Fetch a file or folder that is kept with a version."""
        files = self._versions.files(version)
        names = files.names()
        if artifact not in names:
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

    def fetch_training(self, version: int, folder: Path) -> TrainingFiles:
        """Write a version's trained weights and its plan into `folder`. If it has none, an `InputError` says why."""
        if not self._versions.get(version).has_weights:
            raise InputError(
                f"Version {version} of {self.name} has no trained weights. Defectflow 0.1.0 kept only the exported "
                "model, which cannot be trained further. Today every detector has them, and no other kind of model."
            )
        fetched = self.download(version, TRAINING_FOLDER, folder)
        return TrainingFiles(fetched / WEIGHTS_FILE, fetched / PLAN_FILE)

    def _known(self, run_id: str, facts: VersionFacts) -> tuple[int | None, int | None]:
        """Return the version that this run made, or else the one that is the same model."""
        own = self.version_of(run_id)
        if own or not facts.fingerprint:
            return own, None
        return None, next((each.version for each in self.versions() if each.fingerprint == facts.fingerprint), None)

    def _overruled(self, decision: "Decision", version: int | None) -> "Decision":
        """Leave the decision to a person if the champion's history calls for that."""
        objection = self.objection(version)
        if objection is None:
            return decision
        reasons = [objection, *decision.reasons]
        undecided = replace(decision, outcome="inconclusive", rule=_A_PERSON_DECIDES, reasons=reasons)
        return replace(undecided, more_images=None, open_to_shadow=False)

    @contextmanager
    def _locked(self) -> Iterator[Callable[[], None]]:
        """Yields a check that the lock is still held. Other folders can reach any registry but the project's own."""
        shared = any(servers())
        with (
            self.project.lock("registry", seconds=2 * LEASE),
            exclusive(self._client, f"{self.name}.lock") if shared else nullcontext(lambda: None) as require_held,
        ):
            yield require_held
