"""Whole runs that go on from the champion, and the advice that they give."""

import json
import subprocess

import pytest

from tests.cli.commands import COMMAND, defectflow, sets

pytestmark = pytest.mark.slow


def run(project, *settings):
    """Run, whatever the gate makes of it, and return the result and the progress."""
    done = subprocess.run([*COMMAND, "run", "--json", *settings], cwd=project, capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout), done.stderr


def test_a_short_run_from_the_champion_is_as_good_and_is_made_once(project, first_run):
    renamed = "arc_break"  # from the first class to the last
    settings = sets("train.weights=champion", "train.epochs=2", f"data.classes={{{renamed}: zeta}}")
    result, progress = run(project, *settings)
    assert result["training"]["parent"] == 1 and "starts from the weights of version 1." in progress
    assert " s left" in progress
    assert result["test"]["ap50"]["zeta"] > first_run[1]["test"]["ap50"][renamed] - 0.15
    assert result["test"]["images"] == first_run[1]["test"]["images"]
    if result["outcome"] != "promoted":
        defectflow(project, "approve", 2, "--reason", "A class was renamed")
    assert defectflow(project, "models", "--json").json["versions"][1]["parent"] == 1

    assert run(project, *settings)[0]["outcome"] == "unchanged"
    judged = defectflow(project, "run", "--json", *settings, *sets("gate.min_map50=0.2"))
    assert "finished training is reused" in judged.err and judged.json["same_as"] == 2
    assert "train.weights=pretrained" in defectflow(project, "search", *settings, code=2).err


def test_a_run_that_was_too_short_is_told_so(project):
    result = defectflow(project, "run", "--json", *sets("train.epochs=1"), code=3).json
    assert result["training"]["still_improving"] and result["remedies"][0]["kind"] == "more_time"
    assert "Likeliest remedy: Train for longer" in defectflow(project, "run", *sets("train.epochs=1"), code=3).out
