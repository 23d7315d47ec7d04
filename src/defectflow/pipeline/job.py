"""One run's folder of intermediate files, and its MLflow run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.files import remove, write_atomically
from defectflow.project import Project, code_version, digest
from defectflow.settings import flatten
from defectflow.stores.tracking import Run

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

    @classmethod
    def of(cls, project: Project, version: str, frozen: Path) -> "Job":
        return cls(project, version, frozen, project.state / "jobs" / digest(project.job_digest(), version))

    def dataset(self) -> Dataset:
        return Dataset.load(self.folder / "dataset.json", self.frozen)

    def run(self) -> Run:
        return Run(self.project, (self.folder / "run-id").read_text())

    @property
    def model(self) -> Path:
        return self.folder / "model"


@contextmanager
def tracked(job: Job, force: bool) -> Iterator[None]:
    """Go on with the job's MLflow run, or start it, and end it with the right status."""
    project = job.project
    for other in job.folder.parent.iterdir():
        if other != job.folder:
            _abandon(project, other)
    if not (job.folder / "run-id").exists():
        if force:
            remove(project.state / "checkpoints")
        write_atomically(job.folder / "run-id", Run.start(project, {"dataset": job.version, "code": code_version()}).id)
    run = job.run()
    run.set_status("RUNNING")
    try:
        run.log_params(flatten(project.params) | {"dataset": job.version, "code": code_version()})
        run.log_dataset(job.version)
        yield
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to show
            run.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    run.set_status("FINISHED")


def _abandon(project: Project, folder: Path) -> None:
    """Clear away an interrupted run whose data or settings have changed since."""
    with suppress(Exception):  # its MLflow run may be on another server, or deleted
        run = Run(project, (folder / "run-id").read_text())
        if run.status == "RUNNING":
            run.set_status("KILLED")
    remove(folder)


@contextmanager
def timed(step: str, seconds: dict[str, float]) -> Iterator[None]:
    progress.info(step, extra={"step": step})
    start = time.monotonic()
    yield
    seconds[step] = round(time.monotonic() - start, 2)
