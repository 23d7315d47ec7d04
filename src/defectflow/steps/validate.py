"""The step that validates and splits a dataset version."""

from defectflow.data.dataset import Dataset
from defectflow.data.splits.ledger import Ledger
from defectflow.data.validation import validate as validate_folder
from defectflow.errors import OutageError, ServiceError
from defectflow.files import staged
from defectflow.project import Project, file_digest
from defectflow.steps import share
from defectflow.steps.job import Job, progress
from defectflow.stores.registry import Registry

_TOLD = ("changes", "confirmed-labels", "unlabelled-good", "split-ratio")


def validate(job: Job) -> None:
    """Validate and split the job's dataset version, and send it to `data.remote`.

    Only data that passes enters the ledger, so a fault stops every run until it is mended. An interrupted
    job is validated again if the project's ledger has changed since: the project's is the newer.
    """
    own_ledger = job.folder / job.project.ledger.name
    while not own_ledger.exists() or file_digest(own_ledger) != file_digest(job.project.ledger):
        read = file_digest(job.project.ledger)
        dataset, updated = validate_folder(job.frozen, job.project.params, Ledger.load(job.project.ledger))
        dataset.require_no_errors()
        if file_digest(job.project.ledger) == read:  # or a 'git pull' came in between
            updated.save(job.project.ledger)
            _record(job, dataset, updated)
    share.push(job.project, job.dataset_hash)
    if job.project.params.data.remote:
        _push_earlier_versions(job.project)

    dataset = job.dataset
    sizes = ", ".join(f"{count} {split}" for split, count in dataset.summary().splits.items())
    warnings = sum(finding.severity == "warning" for finding in dataset.findings)
    progress.info(f"Images: {sizes}." + (f" Warnings: {warnings}, listed in the report." if warnings else ""))
    for finding in dataset.findings:
        if finding.rule in _TOLD:
            progress.info(finding.message)


def _record(job: Job, dataset: Dataset, ledger: Ledger) -> None:
    """Write the job's folder. What an interrupted attempt has made is kept only if the splits are the same."""
    name = job.project.ledger.name
    if job.folder.exists() and _splits(job.dataset) == _splits(dataset):
        ledger.save(job.folder / name)
        return
    with staged(job.folder) as draft:
        dataset.save(draft / "dataset.json")
        ledger.save(draft / name)


def _splits(dataset: Dataset) -> dict[str, str | None]:
    return {example.file: example.split for example in dataset.examples}


def _push_earlier_versions(project: Project) -> None:
    """Send the data of the models that were registered before `data.remote` was set."""
    from defectflow.stores import backup

    datasets = {version.dataset for version in Registry(project).versions() if version.dataset}
    for dataset_hash in backup.unsent(project, datasets):
        try:
            share.push(project, dataset_hash)
        except OutageError:
            raise
        except ServiceError as error:  # damage to an old version must not hold up a new one
            progress.warning(f"An earlier dataset version has no copy in data.remote. {error}")
