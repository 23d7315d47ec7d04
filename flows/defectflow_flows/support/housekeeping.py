"""Holding a project while a flow works in it, and closing what a killed process left open."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from prefect import tags

from defectflow.errors import InputError
from defectflow.files import remove
from defectflow.project import Project
from defectflow.stores.connection import explaining_failures
from defectflow.stores.tracking import close_abandoned
from defectflow_flows.support.leftovers import close_killed_runs
from defectflow_flows.support.naming import name_run, naming_failure


def tagged(project: Project) -> AbstractContextManager[object]:
    """Tag the flow runs that start in the block with the project's folder, so that a killed one is found."""
    return tags(project.place)


@contextmanager
def holding(project: Project) -> Iterator[None]:
    """Hold the project's run lock, and close what earlier runs left open: the holder knows that they are dead."""
    with naming_failure(project.params.model.name), project.lock("run"), explaining_failures():
        name_run(project.params.model.name, "running")
        close_killed_runs(project, scheduled=False)
        if project.unfinished.exists():
            close_abandoned(project)
            with project.lock("dvc", seconds=600):  # a restore may be under way
                for leftover in [*project.state.glob("dvc-*"), *project.state.glob("**/.*.draft")]:
                    remove(leftover)
        project.unfinished.touch()
        try:
            yield
        except InputError:
            remove(project.unfinished)
            raise
        remove(project.unfinished)
