"""Ordinary life in a project from release 0.1.0, through the real commands: git, changed labels, new splits."""

import json
import re

import pytest

from tests.cli.commands import defectflow, execute, sets
from tests.released.files import unpack

GIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org"]


@pytest.mark.slow
def test_swapped_classes_and_a_late_group_by_stop_the_run_and_each_has_a_way_on(tmp_path):
    project = unpack(tmp_path) / "welds"
    execute([*GIT, "init"], project)
    labels = json.loads((project / "data/annotations.json").read_text())
    first, second = labels["categories"][:2]
    first["name"], second["name"] = second["name"], first["name"]
    (project / "data/annotations.json").write_text(json.dumps(labels))

    stopped = defectflow(project, "run", code=2)
    confirmation = re.search(r"--set (data\.confirm_labels=\w+)", stopped.err)[1]
    confirmed = defectflow(project, "run", "--json", *sets(confirmation), code=3)
    assert confirmed.json["compared_with"] == 1
    assert "No backup" in confirmed.err
    execute([*GIT, "add", "--all"], project)
    execute([*GIT, "commit", "--message", "Labels"], project)
    assert defectflow(project, "run", "--json", code=3).json["outcome"] == "unchanged"
    assert execute([*GIT, "status", "--porcelain"], project).out == ""
    assert "no_scm" not in (project / ".dvc/config").read_text()

    with (project / "params.yaml").open("a") as params:
        params.write("data.group_by: 'synthetic_(\\d{3})'\n")
    assert "defectflow resplit" in defectflow(project, "run", code=2).err
    assert defectflow(project, "resplit", "--json").json["left_out"] == {}
    result = defectflow(project, "run", "--json", code=3).json
    assert result["outcome"] != "unchanged"
    assert result["dataset"] == confirmed.json["dataset"]
    assert result["run_id"] != confirmed.json["run_id"]
