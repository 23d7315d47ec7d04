"""The result of a project's last finished run, which stands until something that decides a run has changed."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from defectflow.files import write_atomically
from defectflow.project import Project, file_digest
from defectflow.results import from_json, to_json
from defectflow.results.run import RunResult
from defectflow.stores.champion import registry_summary

_FILE = "last-run.json"


@dataclass(frozen=True)
class _LastRun:
    job: str
    """The digest of its settings, code and registry."""
    status: str
    """The digest of its data files' names, sizes and times."""
    dataset: str
    splits: str | None
    result: RunResult


def remember(project: Project, status: str, result: RunResult) -> None:
    """Keep a run's result. `status` is the project's `data_status` from before the run."""
    last = _LastRun(project.job_digest(), status, result.dataset, file_digest(project.ledger), result)
    write_atomically(project.state / _FILE, json.dumps(to_json(last), indent=2))


def recall(project: Project, status: str, dataset_hash: str | None = None) -> RunResult | None:
    """Return the last run's result as `unchanged`, or None if a new run is needed.

    The data counts as the same if its `status` is, or else its `dataset_hash`, which takes longer to learn.
    """
    path = project.state / _FILE
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    if stored.get("job") != project.job_digest():  # so what another release has stored is never read further
        return None
    last = from_json(_LastRun, stored)
    is_same_data = last.status == status or last.dataset == dataset_hash
    if not is_same_data or last.splits != file_digest(project.ledger):
        return None
    registry = registry_summary(project)
    if last.result.version is not None and last.result.version not in registry.versions:
        return None
    report = project.state / "reports" / Path(last.result.report).name  # the project may have moved
    return replace(last.result.as_unchanged(), report=str(report), champion=registry.champion)
