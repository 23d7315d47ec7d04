"""The programs in examples/, run as their docstrings say."""

import os
import sys
from pathlib import Path

import cv2
import numpy as np

from tests.cli.commands import execute

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, folder, *arguments, **options):
    return execute([sys.executable, EXAMPLES / name, *arguments], folder, **options)


def test_the_camera_loop_passes_only_what_is_ok(first_run, model, tmp_path):
    photos = sorted((first_run[0] / "data").rglob("*.jpg"))[:20]
    frames = [cv2.imread(str(photo)) for photo in photos]
    frames.insert(5, np.zeros_like(frames[0]))  # the lamp fails for a moment
    for number, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"{number:04}.png"), frame)
    expected = execute([sys.executable, model / "predict.py", "."], tmp_path, code=2).lines

    done = example("camera_loop.py", tmp_path, model, "%04d.png")
    sorted_parts = [line.split()[1:3] for line in done.out.splitlines()]
    assert [verdict for _, verdict in sorted_parts] == [line["verdict"] for line in expected]
    assert set(map(tuple, sorted_parts)) == {("pass", "OK"), ("eject", "NG"), ("eject", "ERROR")}


def test_the_camera_loop_ejects_and_stops_without_a_frame(model, tmp_path):
    done = example("camera_loop.py", tmp_path, model, "gone.avi", code=1)
    assert [line.split()[:3] for line in done.out.splitlines()] == [["0", "eject", "ERROR"]]
    assert "Stop the line" in done.err


def test_the_flow_runs_inside_a_users_own_flow(project):
    prefect = {
        "PREFECT_HOME": str(project / ".defectflow/prefect"),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
    }
    done = example("own_flow.py", project.parent, project.name, env=os.environ | prefect)
    assert done.out == "Nothing has changed. The champion is version 1.\n"


def test_results_are_read_from_mlflow(first_run, project):
    result = first_run[1]
    done = example("read_results.py", project.parent, "sqlite:///project/.defectflow/mlflow.db", "welds")
    run, champion, *classes = done.out.splitlines()
    assert run.startswith("welds-v1-promoted-")
    assert run.endswith(f"mAP50 {result['test']['map50']:.3f}, escapes {result['test']['escape_rate']:.1%}")
    assert champion == f"Version 1 is champion, from dataset {result['dataset']}."
    assert sorted(line.split()[-1] for line in classes) == sorted(f"{ap:.3f}" for ap in result["test"]["ap50"].values())
