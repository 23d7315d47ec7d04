"""Whole commands against the team's servers."""

import shutil
import time

import httpx
import psutil
import pytest

from defectflow import Inspector
from defectflow.data.sample import write_sample
from defectflow.project import Project
from defectflow.stores.objects import for_each
from defectflow.stores.registry import Registry
from defectflow.stores.s3 import Prefix
from tests.cli.commands import COMMAND, LAX, background, defectflow, sets, wait_until
from tests.making import contents, write

pytestmark = pytest.mark.stack


@pytest.fixture
def team(member, tmp_path):
    """A project without data, whose photos are in S3."""
    prefix = f"s3://defectflow/{member.params.model.name}"
    shutil.rmtree(member.data)
    more = f"\ndata.source: {prefix}/new\nmodel.publish: {prefix}/models\n{LAX}"
    write(member.root / "params.yaml", (member.root / "params.yaml").read_text() + more)
    write_sample(tmp_path / "photos", count=120)
    source = Prefix(f"{prefix}/new")
    for_each(lambda name: source.write(name, (tmp_path / "photos" / name).read_bytes()), contents(tmp_path / "photos"))
    return Project.open(member.root)


def test_a_schedule_fires_and_an_empty_folder_gets_the_champion_and_its_data(stack, team, s3, webhook, tmp_path):
    url, received = webhook
    stack.start("worker", team.root, CRON="* * * * *", DEFECTFLOW_WEBHOOK_URL=url)
    worker = stack.running["worker"].process
    try:
        wait_until(lambda: len(received) >= 3 or worker.poll() is not None, 400)
        worker.terminate()
        assert worker.wait(60) in (0, 143), stack.log("worker").read_text()
    finally:
        stack.stop("worker")
    refused, promoted, unchanged, *_ = received
    assert refused == promoted and (promoted["outcome"], promoted["version"]) == ("promoted", 1), promoted
    assert unchanged["outcome"] == "unchanged" and promoted["report"].startswith(stack.url("mlflow"))
    assert "secret-path" not in stack.log("worker").read_text()
    login = ("admin", stack.variables["PREFECT_PASSWORD"])
    artifact, *_ = httpx.post(f"{stack.url('prefect')}/api/artifacts/filter", auth=login).json()
    assert artifact["data"].startswith("# Promoted, as version 1") and "| passed |" in artifact["data"]

    runs = httpx.post(f"{stack.url('prefect')}/api/flow_runs/filter", auth=login).json()
    names = {f"{team.params.model.name}: {outcome}" for outcome in ("promoted, version 1", "unchanged")}
    assert names <= {run["name"] for run in runs}

    name, publish = team.params.model.name, team.params.model.publish
    (empty := tmp_path / "empty").mkdir()
    defectflow(empty, "pull", "a", "--name", name)
    defectflow(empty, "restore", 1, "data", "--name", name)
    line_pc = {key: value for key, value in stack.environment().items() if not key.startswith(("MLFLOW", "PREFECT"))}
    defectflow(empty, "pull", "b", "--from", publish, env=line_pc)
    assert contents(empty / "a") == contents(empty / "b") and Inspector.load(empty / "b").card.lineage["version"] == 1
    assert contents(empty / "data") == contents(tmp_path / "photos")
    assert sorted(entry.name for entry in empty.iterdir()) == ["a", "b", "data"]

    s3.put_object(Bucket="defectflow", Key=f"{name}/models/versions/1/predict.py", Body=b"damaged")
    assert "predict.py does not match" in defectflow(empty, "pull", "b", "--from", publish, code=1).err
    assert contents(empty / "a") == contents(empty / "b")


@pytest.mark.slow
def test_the_webhook_hears_of_a_run_that_died_even_if_it_refuses_at_first(stack, team, webhook):
    url, received = webhook
    stack.start("worker", team.root, CRON="* * * * *", DEFECTFLOW_WEBHOOK_URL=url)
    try:
        wait_until(lambda: list(team.root.glob("data/*")), 200)
        for child in psutil.Process(stack.running["worker"].process.pid).children():
            child.kill()
        wait_until(lambda: len(received) >= 2, 50)
    finally:
        stack.stop("worker")
    assert received[0] == received[1] and received[0]["outcome"] == "failed"


@pytest.mark.slow
def test_outages_leave_the_champion_and_the_training_and_a_rollback_is_published(stack, team, tmp_path):
    assert defectflow(team.root, "run", "--json").json["version"] == 1
    settings, registry = sets("train.seed=1", "gate.margin=1"), Registry(team)
    for victim, cause in [("s3", "S3|MLflow failed"), ("mlflow", "MLflow failed")]:
        log = tmp_path / f"{victim}.log"
        with background([*COMMAND, "run", *settings], team.root, log) as run:
            wait_until(lambda log=log: "export..." in log.read_text())
            stack.stop(victim)
            stopped = time.monotonic()
            assert run.wait(60) == 1 and time.monotonic() - stopped < 60
        assert any(words in log.read_text().split("Error: ", 1)[1] for words in cause.split("|"))
        assert "Traceback" not in log.read_text()
        stack.start(victim)
        stack.wait_for(victim)
        assert registry.champion() == 1
    resumed = defectflow(team.root, "run", "--json", *settings).json
    assert resumed["version"] == 2 and resumed["seconds"]["train"] < 5

    for version, command in [(2, "verify"), (1, "rollback")]:
        defectflow(team.root, command)
        defectflow(tmp_path, "pull", "line", "--from", team.params.model.publish)
        assert Inspector.load(tmp_path / "line").card.lineage["version"] == version
