"""Telling whether a project's versions would outlive its folder."""

import os
from pathlib import Path

from defectflow.project import Project
from defectflow.stores.dvc_setup import remote_url


def single_copy_warning(project: Project) -> str | None:
    """Return a warning that names what is kept in the project's folder only, or None if all has another copy."""
    alone = {}
    remote = remote_url(project)
    if not remote or _is_inside(remote, project):
        alone["dataset versions"] = "data.remote"
    tracking = os.environ.get("MLFLOW_TRACKING_URI")
    if not tracking or _is_inside(tracking, project):
        alone["model versions"] = "MLFLOW_TRACKING_URI"
    if not alone:
        return None
    return (
        f"No backup: the {' and '.join(alone)} are kept in this folder only. A git commit does not hold them, "
        f"and 'git clean -x' deletes them. Set {' and '.join(alone.values())} to somewhere else, or copy the folder."
    )


def _is_inside(url: str, project: Project) -> bool:
    path = url.removeprefix("sqlite:///").removeprefix("file://")
    return "://" not in path and Path(path).resolve().is_relative_to(project.root)
