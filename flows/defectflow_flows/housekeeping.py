"""Holding a project while a flow works in it, and closing what a killed process left open."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from prefect import get_client, tags
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.runtime import flow_run
from prefect.states import Crashed

from defectflow.errors import InputError
from defectflow.files import remove
from defectflow.project import Project
from defectflow.stores.connection import explaining_failures
from defectflow.stores.tracking import close_abandoned


def tagged(project: Project) -> AbstractContextManager[object]:
    """Around a flow's call. The tag is how its Prefect run is found if it is killed."""
    return tags(project.place)


@contextmanager
def holding(project: Project) -> Iterator[None]:
    """Whoever holds the run lock knows that any other run from this folder is dead."""
    with project.lock("run"), explaining_failures():
        _close_flow_runs(project)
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


def _close_flow_runs(project: Project) -> None:
    under_way = filters.FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    ours = filters.FlowRunFilter(
        tags=filters.FlowRunFilterTags(all_=[project.place]),
        state=filters.FlowRunFilterState(type=under_way),
        id=filters.FlowRunFilterId(not_any_=[flow_run.id]),
    )
    with get_client(sync_client=True) as client:
        for dead in client.read_flow_runs(flow_run_filter=ours):
            client.set_flow_run_state(dead.id, Crashed(message="Its process was killed."), force=True)
