"""Running the real command, as a user does."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from mlflow import MlflowClient

from defectflow.project import Project
from defectflow.stores.connection import tracking_uri

COMMAND = [sys.executable, "-m", "defectflow"]
LAX = """
train.epochs: 3
train.input_size: 128
gate: {min_map50: 0, min_accuracy: 0, max_escape_rate: 1, max_overkill_rate: 1, max_miss_rate: 1}
"""
"""Settings under which a few seconds of training are promoted."""


@dataclass
class Output:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def execute(command, folder, code=0, **options):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return Output(done.stdout, done.stderr)


def defectflow(folder, *arguments, code=0, **options):
    return execute([*COMMAND, *arguments], folder, code, **options)


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def background(command, folder, log, **options):
    """A process that ends with the block, as do all that it started."""
    with log.open("a") as output:
        arguments = list(map(str, command))
        process = subprocess.Popen(
            arguments, cwd=folder, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def children_of(client, run_id):
    experiment = client.get_run(run_id).info.experiment_id
    return client.search_runs([experiment], f"tags.mlflow.parentRunId = '{run_id}'", order_by=["start_time"])


def mlflow_of(folder):
    return MlflowClient(*[tracking_uri(Project.open(folder))] * 2)
