"""Whole runs that prune, learn from a teacher, and share their training among processes."""

import pytest

from defectflow.project import Project
from defectflow.stores.registry import Registry
from tests.cli.commands import defectflow, sets
from tests.cli.test_going_on import run

pytestmark = pytest.mark.slow


def test_a_pruned_student_of_two_processes_ships_and_is_gone_on_from(project, first_run, tmp_path):
    pruned = sets("train.weights=champion", "train.prune=0.3")
    result, progress = run(project, *pruned, *sets("train.teacher=1", "train.processes=2"))
    assert "starts from the weights of version 1, with version 1 as its teacher." in progress
    assert result["test"]["images"] == first_run[1]["test"]["images"]
    assert result["test"]["map50"] > first_run[1]["test"]["map50"] - 0.15
    if result["outcome"] != "promoted":
        defectflow(project, "approve", 2, "--reason", "It is faster")
    registry = Registry(Project.open(project, []))
    whole, small = (registry.fetch_training(number, tmp_path / str(number)).weights for number in (1, 2))
    assert small.stat().st_size < 0.6 * whole.stat().st_size

    later, _ = run(project, *pruned, *sets("train.teacher=champion", "train.epochs=2"))
    assert later["training"]["start"] == "the weights of version 2, with version 2 as its teacher"
    assert later["test"]["map50"] > result["test"]["map50"] - 0.1
