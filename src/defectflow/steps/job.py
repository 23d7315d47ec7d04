"""One run's folder of intermediate files, and its MLflow run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from defectflow.config.loading import flatten
from defectflow.data.dataset import Dataset
from defectflow.files import remove, write_atomically
from defectflow.project import Project, code_version
from defectflow.stores.tracking import PARENT, Run

progress = logging.getLogger("defectflow.progress")
"""Records may carry `step`, the name of a step that starts, or `done`, how much of it is."""


@dataclass(frozen=True)
class Job:
    project: Project
    version: str
    """The dataset's hash in DVC."""
    frozen: Path
    """That version's files."""
    folder: Path
    """It exists from the end of validation until the run has finished."""

    def tracked_run(self, name: str, key: str = "run", parent: Run | None = None) -> Run:
        """The job's MLflow run with this `key`. It is started on first use, and anew if it is gone from MLflow."""
        record = self.folder / f"{key}-id"
        if not (record.exists() and Run(self.project, record.read_text()).revive()):
            tags = {"dataset": self.version, "code": code_version(), "kind": self.folder.parent.name}
            tags |= {PARENT: parent.id} if parent else {}
            run = Run.start(self.project, name, tags)
            run.log_dataset(self.version)
            write_atomically(record, run.id)
        return Run(self.project, record.read_text())

    def abandon_others(self) -> None:
        """Clear away interrupted jobs of this kind, whose data or settings have changed since."""
        for other in set(self.folder.parent.iterdir()) - {self.folder}:
            remove(other)

    def dataset(self) -> Dataset:
        return Dataset.load(self.folder / "dataset.json", self.frozen)

    def run(self) -> Run:
        """The job's own MLflow run. Once started it stays the same, so that no step finds another's files missing."""
        record = self.folder / "run-id"
        if record.exists():
            return Run(self.project, record.read_text())
        return self.tracked_run(self.project.params.train.recipe)

    @property
    def model(self) -> Path:
        return self.folder / "model"


def forget_training(job: Job) -> None:
    """So that a forced run searches, trains and exports anew, unless it goes on with an interrupted forced one."""
    if not (job.folder / "forced").exists():
        state = job.project.state
        for kept in (state / "checkpoints", state / "jobs/search", job.model, job.folder / "run-id"):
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
        run.log_params(flatten(job.project.params) | {"dataset": job.version, "code": code_version()})
        yield
