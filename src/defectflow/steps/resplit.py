"""Splitting a project's data anew."""

from defectflow.data.dataset import Dataset
from defectflow.data.splits.ledger import Ledger
from defectflow.data.validation import validate
from defectflow.project import Project


def resplit(project: Project, keep_declared: bool = False) -> Dataset:
    """Deal every group to a split again, and write splits.json. Nothing is written if the data has errors."""
    with project.lock("run"):
        ledger = Ledger.load(project.ledger).without_splits(keep_declared)
        dataset, updated = validate(project.data, project.params, ledger)
        dataset.require_no_errors()
        updated.save(project.ledger)
    return dataset
