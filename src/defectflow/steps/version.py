"""The step that freezes the data as a dataset version."""

from defectflow.project import Project, digest
from defectflow.steps.job import Job
from defectflow.stores import versioning


def version(project: Project, kind: str = "run", *identity: object) -> Job:
    """Freeze the data as a dataset version, in a job named after that, the settings, the code and `identity`."""
    dataset_hash = versioning.add_version(project)
    folder = project.state / "jobs" / kind / digest(project.job_digest(), dataset_hash, identity)
    return Job(project, dataset_hash, versioning.freeze(project, dataset_hash), folder)
