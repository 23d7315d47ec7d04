import shutil

import pytest
from playwright.sync_api import sync_playwright

from defectflow.data.sample import write_sample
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


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    """A project after one real run, and what that run printed. One class and one folder have hostile names."""
    base = tmp_path_factory.mktemp("first")
    write_sample(base / "photos", count=150)
    labels = base / "photos/annotations.json"
    text = labels.read_text().replace("pore", HOSTILE.replace("\\", "\\\\")).replace("images/", "<b>images/")
    labels.write_text(text)
    (base / "photos/images").rename(base / "photos/<b>images")
    write(base / "project/params.yaml", PARAMS)
    defectflow(base, "init", "project", "--data", "photos")
    return base / "project", defectflow(base / "project", "run", "--json").json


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
