"""The step that freezes the data as a version."""

from defectflow.project import Project, digest
from defectflow.steps.job import Job
from defectflow.stores import versioning


def version(project: Project, kind: str = "run", *identity: object) -> Job:
    """The job is named after its settings, code and data, and after `identity`."""
    hashed = versioning.add_version(project)
    folder = project.state / "jobs" / kind / digest(project.job_digest(), hashed, identity)
    return Job(project, hashed, versioning.freeze(project, hashed), folder)
