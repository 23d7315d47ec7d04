"""What a schedule does with ticks that it missed, and with runs that do not reach their end."""

import shutil
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.cli.commands import wait_until

pytestmark = [pytest.mark.stack, pytest.mark.slow]


class Schedule:
    """A served schedule whose own time never comes, on a project without data. Ticks are given by hand."""

    def __init__(self, stack, project, webhook):
        self.stack = stack
        self.project = project
        self.url, self._received = webhook
        self.api = httpx.Client(
            base_url=f"{stack.url('prefect')}/api", auth=("admin", stack.variables["PREFECT_PASSWORD"]), timeout=60
        )
        self.start()
        ours = {"deployments": {"tags": {"all_": [project.place]}}}
        self.deployment = wait_until(lambda: self.api.post("deployments/filter", json=ours).json())[0]["id"]

    def start(self):
        self.stack.start("worker", self.project.root, CRON="0 0 29 2 *", DEFECTFLOW_WEBHOOK_URL=self.url)

    def tick(self, hours_ago=0, tags=("auto-scheduled",)):
        due = (datetime.now(UTC) - timedelta(hours=hours_ago)).isoformat()
        run = {"tags": tags, "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": due}}}
        return self.api.post(f"deployments/{self.deployment}/create_flow_run", json=run).json()["id"]

    def read(self, run):
        return self.api.get(f"flow_runs/{run}").json()

    def wait_for(self, run, *states):
        wait_until(lambda: self.read(run)["state_type"] in states, 120)

    @property
    def messages(self):
        return self._received[1:]  # the webhook refuses the first


@pytest.fixture
def schedule(stack, member, webhook):
    shutil.rmtree(member.data)
    yield Schedule(stack, member, webhook)
    stack.stop("worker")


def test_missed_ticks_give_one_late_run(schedule):
    with schedule.project.lock("run"):
        ticks = [schedule.tick(hours) for hours in (72, 48, 24)]
        by_hand = schedule.tick(tags=())
        future = schedule.tick(-24)
    schedule.wait_for(by_hand, "FAILED")
    states = [schedule.read(run)["state_name"] for run in (*ticks, future)]
    assert states == ["Failed", "Skipped", "Skipped", "Scheduled"] and len(schedule.messages) == 2
    assert "reported" in schedule.read(by_hand)["tags"]
    name = schedule.project.params.model.name
    assert [schedule.read(run)["name"] for run in ticks[:2]] == [f"{name}: failed", f"{name}: skipped"]


@pytest.mark.parametrize("end", ["cancelled", "stopped", "killed"])
def test_the_webhook_hears_once_of_a_run_that_is_cut_short(schedule, stack, end):
    worker = stack.running["worker"].process
    with schedule.project.lock("run"):
        run = schedule.tick()
        schedule.wait_for(run, "RUNNING")
        if end == "cancelled":
            schedule.api.post(f"flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
        elif end == "stopped":
            worker.terminate()
            worker.wait(60)
        else:
            stack.stop("worker")
            schedule.start()
        wait_until(lambda: schedule.messages, 60)
        schedule.wait_for(run, "CANCELLED", "CRASHED")
    worker.terminate()
    worker.wait(60)
    assert [message["outcome"] for message in schedule.messages] == ["failed"]
    assert schedule.read(run)["name"].startswith(schedule.project.params.model.name)
