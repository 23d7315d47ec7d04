import json
import os
import shutil
import sys

import pytest
from filelock import FileLock
from playwright.sync_api import sync_playwright

from defectflow.config.train import TrainParams
from defectflow.data.sample import write_sample
from defectflow.files import remove
from defectflow.models.build import build_network
from tests.cli.commands import defectflow
from tests.making import write

HOSTILE = "<img src=x onerror=alert(1)> [red]$\\气孔$"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PARAMS = """
model:
  name: welds
train:
  epochs: 14
gate:
  min_map50: 0.3
  min_accuracy: 0.5
  max_escape_rate: 0.5
  max_overkill_rate: 0.5
"""


WATCH = """
import os, sys

def note(word):
    with open(os.path.join(os.path.dirname(__file__), "addresses"), "a") as log:
        print(word, file=log)

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        note(arguments[0])
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        note(arguments[1][0])

note("started")
sys.addaudithook(watch)
"""


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    """A project after one real run, and what that run printed. Test processes that run side by side share it."""
    own = tmp_path_factory.getbasetemp()
    base = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "first"
    with FileLock(base.with_suffix(".lock")):
        if not (base / "result.json").exists():
            remove(base)
            write(base / "result.json", run_first(base))
    return base / "project", json.loads((base / "result.json").read_text())


def run_first(base):
    """One class and one folder have hostile names. The backbone's weights are cached before the run is watched."""
    write_sample(base / "photos", count=150)
    labels = base / "photos/annotations.json"
    text = labels.read_text().replace("pore", HOSTILE.replace("\\", "\\\\")).replace("images/", "<b>images/")
    labels.write_text(text)
    (base / "photos/images").rename(base / "photos/<b>images")
    write(base / "project/params.yaml", PARAMS)
    defectflow(base, "init", "project", "--data", "photos")
    build_network(TrainParams(), 1, "pretrained", 32, ())
    path = os.pathsep.join([str(write(base / "watch/sitecustomize.py", WATCH).parent), *sys.path])
    return defectflow(base / "project", "run", "--json", env=os.environ | {"PYTHONPATH": path}).out


@pytest.fixture
def project(first_run, tmp_path):
    """A copy to change."""
    return shutil.copytree(first_run[0], tmp_path / "project")


@pytest.fixture(scope="session")
def model(first_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("line") / "model"
    defectflow(first_run[0], "pull", folder)
    return folder


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
