"""Closing the Prefect runs that a killed process left open."""

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.runtime import flow_run
from prefect.states import Crashed

from defectflow.project import Project
from defectflow_flows.support.naming import name_run

_UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def close_killed_runs(project: Project, scheduled: bool) -> int:
    """Mark this folder's other open runs as crashed, and count them.

    With the run lock held, those that were started by hand are dead; with the schedule lock, the `scheduled` ones.
    """
    ours = filters.FlowRunFilter(
        tags=filters.FlowRunFilterTags(all_=[project.place]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=_UNDER_WAY)),
        deployment_id=filters.FlowRunFilterDeploymentId(is_null_=not scheduled),
    )
    with get_client(sync_client=True) as client:
        killed = [run.id for run in client.read_flow_runs(flow_run_filter=ours) if str(run.id) != flow_run.id]
        for run_id in killed:
            client.set_flow_run_state(run_id, Crashed(message="Its process was killed."), force=True)
            name_run(project.params.model.name, "killed", run_id)
    return len(killed)
