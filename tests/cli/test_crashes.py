"""Kills, signals, a full disk and a closed network."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from defectflow import Inspector
from defectflow.data.sample import write_sample
from defectflow.project import Project
from defectflow.stores import pulling, versioning
from defectflow.stores.registry import Registry
from tests.cli.commands import COMMAND, LAX, background, defectflow, mlflow_of, sets, wait_until
from tests.making import contents, write

# With about how many seconds each lasts. The first stands for all before the first step.
STEPS = {
    "": 8,
    "version": 0.3,
    "validate": 2,
    "train": 5,
    "export": 2,
    "evaluate": 1,
    "gate": 0.1,
    "register": 0.1,
    "report": 0.6,
}
SECOND = sets("train.seed=1", "gate.margin=1")


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """A project that has never run, and one with a champion."""
    base = tmp_path_factory.mktemp("templates")
    write_sample(base / "photos", count=120)
    write(base / "new/params.yaml", LAX)
    defectflow(base, "init", "new", "--data", "photos")
    defectflow(shutil.copytree(base / "new", base / "used"), "run")
    return base / "new", base / "used"


def interrupt(folder, settings, step, delay, number):
    """Returns the exit code and the output, once all that the run started has ended."""
    log = folder.parent / "output.log"
    with background([*COMMAND, "run", *settings], folder, log) as run:
        wait_until(lambda: not step or f"{step}..." in log.read_text() or run.poll() is not None)
        time.sleep(delay)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(number)
        code = run.wait(60)
        wait_until(lambda: not any(map(is_alive, children)), 60)
    return code, log.read_text()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def states(folder):
    """Of MLflow's runs and Prefect's flow runs."""
    client = mlflow_of(folder)
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    with closing(sqlite3.connect(folder / ".defectflow/prefect/prefect.db")) as prefect:
        return {run.info.status for run in runs} | {
            row[0] for row in prefect.execute("SELECT state_type FROM flow_run")
        }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_the_run_after_a_kill_finishes(templates, tmp_path, seed):
    step, is_second = list(STEPS)[seed % len(STEPS)], seed % 2
    folder, settings = shutil.copytree(templates[is_second], tmp_path / "project"), SECOND * is_second
    interrupt(folder, settings, step, random.Random(seed).uniform(0, STEPS[step]), signal.SIGKILL)

    result, registry = defectflow(folder, "run", "--json", *settings).json, Registry(Project.open(folder))
    expected = [1, 2][: 1 + is_second]
    assert [version.version for version in registry.versions()] == expected
    assert [event.version for event in registry.history()] == expected
    assert registry.champion() == result["version"] == pulling.pull(registry, tmp_path / "model")
    assert Inspector.load(tmp_path / "model").card.lineage["run_id"] == result["run_id"]
    versioning.restore(registry.project, registry.dataset_of(1), tmp_path / "restored")
    assert contents(tmp_path / "restored") == contents(folder / "data")
    assert not states(folder) & {"RUNNING", "PENDING"}


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_signal_ends_a_run_cleanly(project, number):
    code, output = interrupt(project, sets("train.epochs=500"), "train", 1, number)
    assert code == 128 + number and "Traceback" not in output
    assert not states(project) & {"RUNNING", "PENDING"}


@pytest.mark.slow
def test_a_full_disk_costs_neither_the_champion_nor_the_training(templates, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        folder, log = shutil.copytree(templates[1], disk / "project"), tmp_path / "output.log"
        with background([*COMMAND, "run", *SECOND], folder, log) as run:
            wait_until(lambda: "export..." in log.read_text())
            with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while filler.write(bytes(2**20)):
                    pass
            assert run.wait(60) == 1
        assert "is full" in log.read_text() and "Traceback" not in log.read_text()
        (disk / "filler").unlink()
        assert defectflow(folder, "models", "--json").json["champion"] == 1
        resumed = defectflow(folder, "run", "--json", *SECOND)
        assert resumed.json["version"] == 2 and "The finished training is reused" in resumed.err
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_schedule_needs_no_server_and_reports_bad_data_and_a_killed_run(project, webhook, tmp_path):
    (url, received), log = webhook, tmp_path / "output.log"
    labels = project / "data/annotations.json"
    sound = labels.read_bytes()
    labels.write_bytes(sound[:500])
    command = [*COMMAND, "schedule", "--cron", "* * * * *", *sets("train.epochs=500")]
    with background(command, project, log, env=os.environ | {"DEFECTFLOW_WEBHOOK_URL": url}) as schedule:
        wait_until(lambda: received[1:] or schedule.poll() is not None)
        assert received[1]["outcome"] == "failed" and "annotations.json" in received[1]["error"]
        assert received[0] == received[1], "the webhook was tried again"
        assert "Retry 1/2" not in log.read_text(), "the data was not"
        labels.write_bytes(sound)
        wait_until(lambda: list(project.glob(".defectflow/jobs/run/*/run-id")))
        children = psutil.Process(schedule.pid).children(recursive=True)
        psutil.Process(int((project / ".defectflow/run.pid").read_text())).kill()
        wait_until(lambda: received[2:])
        assert received[2]["outcome"] == "failed" and "-9" in received[2]["error"]
        schedule.terminate()
        assert schedule.wait(60) in (0, 143)
        wait_until(lambda: not any(map(is_alive, children)), 60)


def test_no_connection_goes_beyond_loopback(first_run, model):
    """Every Python process of the first run, and of this prediction, logs the addresses that it turns to."""
    log = first_run[0].parent / "watch/addresses"
    before = log.read_text()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(log.parent), *sys.path])}
    defectflow(first_run[0], "predict", model, next(first_run[0].glob("data/*/*.jpg")), env=environment)
    assert set(before.split()) == {"started", "127.0.0.1"}
    assert log.read_text().removeprefix(before).split() == ["started"]
