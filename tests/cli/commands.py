"""Running the real command, as a user does."""

import json
import subprocess
import sys
from dataclasses import dataclass

from mlflow import MlflowClient

from defectflow.project import Project
from defectflow.stores.connection import tracking_uri

COMMAND = [sys.executable, "-m", "defectflow"]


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


def defectflow(folder, *arguments, code=0):
    return execute([*COMMAND, *arguments], folder, code)


def mlflow_of(folder):
    return MlflowClient(*[tracking_uri(Project.open(folder))] * 2)
