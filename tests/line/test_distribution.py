"""The small distribution's definition, and its commands beside nothing but its own libraries."""

import os
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import defectflow
from defectflow.cli.installs import require_full
from defectflow.errors import InputError
from tests.cli.commands import execute
from tests.making import write
from tests.runtime.small_model import BRIGHT, write_small_model
from tests.stores.versions import publish_by_hand

ROOT = Path(__file__).parents[2]
FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SMALL = tomllib.loads((ROOT / "line/pyproject.toml").read_text())["project"]


def installed_for(requirements):
    """The top-level files and folders of these requirements and of all that they need, in this environment."""
    entries = set()
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            found = distribution(requirement.name)
            names = {line.split(",")[0].split("/")[0] for line in found.read_text("RECORD").splitlines()}
            entries |= {found.locate_file(name) for name in names - {"..", "__pycache__"}}
            entries |= installed_for(found.requires or ())
    return entries


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Runs the command with only what the small install has, which is linked from this environment."""
    packages = tmp_path_factory.mktemp("packages")
    for entry in {*installed_for(SMALL["dependencies"]), Path(defectflow.__file__).parent}:
        (packages / entry.name).symlink_to(entry)

    def run(folder, *arguments, code=0):
        command = [sys.executable, "-S", "-m", "defectflow", *arguments]
        return execute(command, folder, code, env=os.environ | {"PYTHONPATH": str(packages)})

    return run


def test_the_full_install_has_all_that_the_small_one_has():
    assert set(SMALL["dependencies"]) - set(FULL["dependencies"]) == {"colorama"}
    assert [SMALL[key] for key in ("scripts", "requires-python")] == [FULL["scripts"], FULL["requires-python"]]


def test_the_small_install_pulls_and_predicts(small, tmp_path):
    publish_by_hand(tmp_path / "share", write_small_model(tmp_path / "made"), 1)
    write(tmp_path / "part.png", BRIGHT)
    small(tmp_path, "pull", "model", "--from", "share")
    assert small(tmp_path, "predict", "model", "part.png", "--json", "--draw", "drawn").json["verdict"] == "NG"


@pytest.mark.parametrize("command", ["init welds", "pull model --name welds"])
def test_what_needs_the_full_install_says_how_to_get_it_and_writes_nothing(small, tmp_path, command):
    error = small(tmp_path, *command.split(), code=2).err
    assert "needs the full install" in error and "pip install --constraint constraints.txt ." in error
    assert list(tmp_path.iterdir()) == []


def test_two_releases_in_one_environment_are_refused(tmp_path, monkeypatch):
    metadata = tmp_path / "defectflow_line-0.dist-info/METADATA"
    monkeypatch.syspath_prepend(tmp_path)
    write(metadata, f"Name: defectflow-line\nVersion: {distribution('defectflow').version}\n")
    require_full("Training")
    write(metadata, "Name: defectflow-line\nVersion: 99\n")
    with pytest.raises(InputError, match="defectflow-line 99 are both installed"):
        require_full("Training")
