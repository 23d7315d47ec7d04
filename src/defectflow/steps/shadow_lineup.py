"""Which versions a shadow test compares, what they have seen, and whether it may promote the challenger."""

import re
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from defectflow.config.schema import Params
from defectflow.data.origin import is_picked
from defectflow.data.renaming import Renaming
from defectflow.data.splits.exposure import SeenImage
from defectflow.data.splits.groups import part_key
from defectflow.data.splits.likeness import Thumbnail
from defectflow.errors import InputError
from defectflow.evaluation.shipped import ShippedModel
from defectflow.monitoring.shadow.panel import Panel
from defectflow.monitoring.shadow.pool import Seen
from defectflow.project import digest
from defectflow.results.models import RegisteredVersion
from defectflow.runtime import Card
from defectflow.steps.attempts import MONTH
from defectflow.steps.exposure import seen_by, stored_thumbnails
from defectflow.steps.job import progress
from defectflow.steps.register import judging_settings
from defectflow.stores.experiments import list_runs
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run

_OF_THE_COMPARISON = ("gate.margin", "gate.escape_cost", "gate.min_defective_parts")
"""A shadow test applies these itself, as they are today."""
_FLOORS = {"gate.min_map50": "map50", "gate.min_accuracy": "accuracy"}
_CAPS = ("gate.max_escape_rate", "gate.max_overkill_rate")


@dataclass(frozen=True)
class Exposure:
    """What the versions of a lineup have seen."""

    seen: Seen
    picked: set[str]
    """The digests of those images that were chosen for what a model made of them."""


@dataclass(frozen=True)
class Lineup:
    """The challenger, and the versions that it is held to."""

    registry: Registry
    challenger: RegisteredVersion
    rivals: list[int]
    """The champion, and then the earlier ones that scored better."""

    @classmethod
    def of(cls, registry: Registry) -> Self:
        """Read the lineup of now."""
        champion = registry.champion()
        challenger = registry.challenger()
        if challenger is None or challenger == champion:
            raise InputError(f"{registry.name} has no challenger. An inconclusive 'defectflow run' makes one.")
        if champion is None:
            raise InputError(
                f"{registry.name} has no champion to compare version {challenger} with. "
                f"Only a person can promote it: defectflow approve {challenger} --reason ..."
            )
        earlier = [version for version in registry.ahead_of(champion) if version != challenger]
        return cls(registry, registry.version(challenger), [champion, *earlier])

    @property
    def champion(self) -> int:
        return self.rivals[0]

    @property
    def versions(self) -> list[int]:
        return [self.challenger.version, *self.rivals]

    @property
    def registered(self) -> float:
        """When the newest of the versions was registered, rounded up. None has seen an image from after that."""
        return 1 + datetime.fromisoformat(self.registry.version(max(self.versions)).created).timestamp()

    def identity(self) -> str:
        """Return a text that differs whenever any of the models does."""
        return digest(self.registry.identity(), [(each, self.registry.checksum(each)) for each in self.versions])

    def obstacles(self) -> list[str]:
        """Say why no verdicts can promote the challenger. Empty if they can."""
        number = self.challenger.version
        again = "'defectflow run --force' judges a candidate anew"
        if objection := self.registry.objection(number):
            cause = objection
        elif self.challenger.judged_by is None:
            cause = f"The registry does not say which checks it has passed; {again}."
        elif self.challenger.open_against is None:
            cause = "The gate has more against it than too few images, or a later test has rejected it."
        elif self.challenger.open_against != self.champion:
            cause = f"The gate compared it with version {self.challenger.open_against}, not this champion; {again}."
        elif changed := _unmet_settings(self.challenger, self.registry.project.params):
            cause = f"The gate judged it under another {', '.join(changed)}. Give the same with --set, or run again."
        else:
            return []
        return [f"A shadow test cannot promote version {number}, but its figures can help a person decide. {cause}"]

    def panel(self, scratch: Path) -> Panel:
        """Pull the models into `scratch`, and load them."""
        folders = [scratch / str(version) for version in self.versions]
        for version, folder in zip(self.versions, folders, strict=True):
            pull(self.registry, folder, version)
        names = Card.load(folders[0]).classes
        renaming = Renaming(self.registry.project.params.data.classes)
        return Panel([ShippedModel(folders[0], names), *(ShippedModel(each, names, renaming) for each in folders[1:])])

    def exposure(self) -> Exposure:
        """Gather what the versions and their ancestors were trained or validated on."""
        project = self.registry.project
        images: list[SeenImage] = []
        thumbnails: dict[str, Thumbnail] = {}
        for version in self.versions:
            own = seen_by(self.registry, version)
            images += own
            thumbnails |= stored_thumbnails(project, {image.digest for image in own} - thumbnails.keys(), version)
        digests = {image.digest for image in images}
        if lost := len(digests) - len(thumbnails):
            progress.warning(
                f"The thumbnails of {lost} images that the models learned from are gone from MLflow, "
                "so edited copies of them cannot be told."
            )
        parts = {image.part for image in images}
        if group_by := project.params.data.group_by:
            parts |= {part_key(image.file, re.compile(group_by)) for image in images}
        picked = {image.digest for image in images if is_picked(image.file)}
        return Exposure(Seen(digests, set(filter(None, parts)), list(thumbnails.values())), picked)

    def attempt(self) -> int:
        """Return the number that a new shadow test has among those against this champion within a month."""
        runs = list_runs(self.registry.project, "tags.kind = 'shadow'", deleted_too=True)
        against = [run.tags for run in runs if run.tags.get("champion") == str(self.champion)]
        return 1 + sum(time.time() - float(tags["started"]) < MONTH for tags in against)

    def tracked_run(self, run_id: str | None) -> Run:
        """Return a shadow test's MLflow run, by which later tests count it. It is started if MLflow has none."""
        if run_id and Run(self.registry.project, run_id).revive():
            return Run(self.registry.project, run_id)
        versions = {"challenger": str(self.challenger.version), "champion": str(self.champion)}
        run = Run.start(self.registry.project, "shadow", {"kind": "shadow", "started": str(time.time()), **versions})
        run.set_status("FINISHED")  # nothing runs while labels are awaited
        return run


def _unmet_settings(version: RegisteredVersion, params: Params) -> list[str]:
    """Name the settings that have changed since the gate's test, but for limits that it is known to meet."""
    then = version.judged_by or {}

    def is_met(key: str, limit: float) -> bool:
        if key in _CAPS:  # a rate under a lower cap may still fail it by its groups, or rest on too few of them
            return bool(limit >= then[key])
        figure = (version.test or {}).get(_FLOORS.get(key, ""))
        return figure is not None and figure >= limit

    changed = {key: value for key, value in judging_settings(params).items() if then.get(key) != value}
    return [key for key, value in changed.items() if key not in _OF_THE_COMPARISON and not is_met(key, value)]
