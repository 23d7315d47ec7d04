"""One run's folder of intermediate files, and its MLflow run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from defectflow.config.loading import flatten
from defectflow.data.dataset import Dataset
from defectflow.files import remove, write_atomically
from defectflow.project import Project, code_version
from defectflow.runtime.rules import Rules
from defectflow.steps.rule_settings import rules_for
from defectflow.stores.tracking import PARENT, Run

FITS = "fits"
"""The folder, in a project's state, of its last fitted patch network."""
progress = logging.getLogger("defectflow.progress")
"""The logger whose messages people see. Records may carry `step`, a step that starts, or `done`, its share."""


@dataclass(frozen=True)
class Job:
    """The work on one dataset version with one set of settings, which every step is given."""

    project: Project
    dataset_hash: str
    """The dataset version's hash in DVC."""
    frozen: Path
    """The dataset version's files."""
    folder: Path
    """It exists from the end of validation until the run has finished."""

    def tracked_run(self, name: str, key: str = "run", parent: Run | None = None) -> Run:
        """Return the job's MLflow run with this `key`. It is started on first use, and anew if MLflow has lost it."""
        record = self.folder / f"{key}-id"
        if not (record.exists() and Run(self.project, record.read_text()).revive()):
            tags = {"dataset": self.dataset_hash, "code": code_version(), "kind": self.folder.parent.name}
            tags |= {PARENT: parent.id} if parent else {}
            run = Run.start(self.project, name, tags)
            run.log_dataset(self.dataset_hash)
            write_atomically(record, run.id)
        return Run(self.project, record.read_text())

    def abandon_others(self) -> None:
        """Clear away interrupted jobs of this kind, whose data or settings have changed since."""
        for other in set(self.folder.parent.iterdir()) - {self.folder}:
            remove(other)

    @property
    def dataset(self) -> Dataset:
        """The validated dataset. Its file is parsed once, and again only if validation replaces it."""
        path = self.folder / "dataset.json"
        status = path.stat()
        return _parsed(path, self.frozen, (status.st_ino, status.st_mtime_ns, status.st_size))

    @property
    def rules(self) -> Rules:
        """The plant's specification, as it applies to the dataset."""
        return rules_for(self.project.params, self.dataset)

    def run(self) -> Run:
        """Return the job's own MLflow run. It stays the same, so that no step finds another's files missing."""
        record = self.folder / "run-id"
        if record.exists():
            return Run(self.project, record.read_text())
        return self.tracked_run(self.project.params.train.recipe)

    @property
    def model(self) -> Path:
        """The folder of the model that would ship."""
        return self.folder / "model"


@lru_cache(maxsize=2)  # a run's, and its search's. A job does not hold it, since jobs are sent to Dask's workers.
def _parsed(path: Path, frozen: Path, _status: tuple[int, int, int]) -> Dataset:
    return Dataset.load(path, frozen)


def forget_training(job: Job) -> None:
    """Make a forced run search, train and export anew, unless it goes on with an interrupted forced one."""
    if not (job.folder / "forced").exists():
        state = job.project.state
        for kept in (state / "checkpoints", state / FITS, state / "jobs/search", job.model, job.folder / "run-id"):
            remove(kept)
        (job.folder / "forced").touch()


@contextmanager
def tracked(job: Job) -> Iterator[None]:
    """Go on with the job's MLflow run, or start it, and end it with the right status."""
    job.abandon_others()
    if not job.run().revive():
        remove(job.model)  # its card names the run that is gone
        remove(job.folder / "run-id")
    run = job.run()
    with run.running():
        run.log_params(flatten(job.project.params) | {"dataset": job.dataset_hash, "code": code_version()})
        yield
