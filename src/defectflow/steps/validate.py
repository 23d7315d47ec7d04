"""The step that validates and splits a dataset version."""

from defectflow.data.exposure import EXPOSURE_FILE, save_exposure
from defectflow.data.ledger import Ledger
from defectflow.data.validation import validate as validate_folder
from defectflow.files import staged
from defectflow.steps import share
from defectflow.steps.job import Job, progress


def validate(job: Job) -> None:
    """Only a version that passes enters the ledger, so a fault stops every run until it is mended."""
    ledger = job.folder / job.project.ledger.name
    if not job.folder.exists():
        dataset, updated = validate_folder(job.frozen, job.project.params, Ledger.load(job.project.ledger))
        dataset.require_no_errors()
        with staged(job.folder) as draft:
            dataset.save(draft / "dataset.json")
            updated.save(draft / ledger.name)
            save_exposure(dataset, draft / EXPOSURE_FILE)
    Ledger.load(ledger).save(job.project.ledger)
    share.push(job.project, job.version)

    dataset = job.dataset()
    sizes = ", ".join(f"{count} {split}" for split, count in dataset.summary()["splits"].items())
    warnings = sum(finding.severity == "warning" for finding in dataset.findings)
    progress.info(f"Images: {sizes}." + (f" Warnings: {warnings}, listed in the report." if warnings else ""))
    for finding in dataset.findings:
        if finding.rule in ("changes", "unlabelled-good"):
            progress.info(finding.message)
