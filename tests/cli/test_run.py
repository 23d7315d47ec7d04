import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from defectflow.project import Project
from defectflow.runtime import Card
from defectflow.stores.registry import Registry
from defectflow.training.weights import load_network
from tests.cli.commands import COMMAND, defectflow, execute, mlflow_of, sets, wait_until
from tests.cli.conftest import HOSTILE
from tests.making import contents
from tests.stores.versions import collect_garbage, run_with_model, submit


def test_a_first_run_promotes_and_is_tracked(first_run):
    folder, result = first_run
    assert (result["outcome"], result["version"]) == ("promoted", 1)
    assert result["dataset"] in (folder / "data.dvc").read_text()
    assert list(result["seconds"]) == [
        "version",
        "validate",
        "train",
        "export",
        "evaluate",
        "gate",
        "register",
        "report",
    ]
    assert result["test"]["map50"] > 0.6 and HOSTILE in result["test"]["ap50"]

    client = mlflow_of(folder)
    run = client.get_run(result["run_id"])
    assert run.info.status == "FINISHED" and run.data.metrics["test_map50"] == result["test"]["map50"]
    assert (run.data.params["train.seed"], run.data.params["dataset"]) == ("0", result["dataset"])
    assert [point.step for point in client.get_metric_history(run.info.run_id, "loss")] == list(range(1, 15))
    assert {"report.html", "plots", "model", "splits.json"} <= {a.path for a in client.list_artifacts(run.info.run_id)}
    (version,) = defectflow(folder, "models", "--json").json["versions"]
    assert (version["dataset"], version["code"]) == (result["dataset"], run.data.params["code"])
    assert (version["outcome"], version["settings"]["train.epochs"]) == ("promoted", 14)
    assert version["has_weights"] is True

    with closing(sqlite3.connect(folder / ".defectflow/prefect/prefect.db")) as prefect:
        assert prefect.execute("SELECT state_type FROM task_run").fetchall() == [("COMPLETED",)] * 8


def test_a_versions_network_can_be_built_again_from_the_registry(first_run, tmp_path):
    kept = Registry(Project.open(first_run[0])).fetch_training(1, tmp_path)
    _, plan = load_network(kept.weights, kept.plan)
    assert set(plan.card.classes) == set(first_run[1]["test"]["ap50"])


def test_an_unchanged_run_repeats_the_result_without_the_heavy_imports(first_run):
    folder, result = first_run
    again = execute([sys.executable, "-X", "importtime", *COMMAND[1:], "run", "--json"], folder)
    assert again.json == result | {"outcome": "unchanged", "last_outcome": "promoted"}
    assert not any(f" {name}\n" in again.err for name in ("prefect", "mlflow", "torch", "pandas"))


def test_the_same_model_again_an_approval_a_rollback_and_a_restore(project, first_run, tmp_path):
    original, labels = contents(project / "data"), project / "data/annotations.json"
    document = json.loads(labels.read_text())
    document["categories"].reverse()
    for row, key in [(c, "id") for c in document["categories"]] + [(a, "category_id") for a in document["annotations"]]:
        row[key] = 6 - row[key]
    labels.write_text(json.dumps(document))

    second = defectflow(project, "run", "--json")
    assert (second.json["outcome"], second.json["last_outcome"]) == ("unchanged", "promoted")
    assert (second.json["version"], second.json["same_as"], second.json["test_uses"]) == (1, 1, 2)
    assert second.json["dataset"] != first_run[1]["dataset"]
    assert "The finished training is reused" in second.err, "the same boxes need no new training"
    (difference,) = (check for check in second.json["checks"] if check["name"] == "map50_difference")
    assert difference["value"] == 0, "the champion's classes match by name, whatever their ids"

    opened = Project.open(project)
    assert submit(opened, "inconclusive", run_with_model(opened, format=1)).version == 2
    approved = defectflow(project, "approve", 2, "--reason", "a trial").out
    assert all(words in approved for words in ("mAP50", "It was inconclusive.", "has no frame check"))
    assert f"{first_run[1]['test']['map50']:.3f}" in approved
    repeated = defectflow(project, "run").out
    assert "version 2 is champion now" in repeated and "became champion" not in repeated
    defectflow(project, "rollback", "--reason", "a trial")
    listing = defectflow(project, "models", "--json").json
    assert listing["champion"] == 1 and [event["version"] for event in listing["history"]] == [1, 2, 1]
    defectflow(project, "restore", 1, tmp_path / "restored")
    assert contents(tmp_path / "restored") == original


@pytest.mark.slow
def test_a_rollback_holds_through_new_files_and_tidying(project, tmp_path):
    second = sets("train.nms_iou=0.45", "gate.margin=1")
    assert defectflow(project, "run", "--json", *second).json["version"] == 2
    defectflow(project, "rollback")
    assert defectflow(project, "run", "--json", *second).json["champion"] == 1
    client = mlflow_of(project)
    client.delete_experiment(client.get_experiment_by_name("welds").experiment_id)
    collect_garbage(Project.open(project))

    (project / "data/notes.md").write_text("A new file")
    held = defectflow(project, "run", "--json", *second, code=3).json
    assert (held["outcome"], held["version"], held["same_as"], held["champion"]) == ("inconclusive", 2, 2, 1)
    assert "frame check" not in defectflow(project, "pull", tmp_path / "model").out


def test_a_killed_run_resumes_and_a_crippled_model_is_rejected(project):
    settings = ["--set", "train.weights=random", "--set", "train.learning_rate=1e-9", "--set", "train.epochs=4"]
    shutil.rmtree(project / ".defectflow/checkpoints")
    with subprocess.Popen([*COMMAND, "run", *settings], cwd=project, stderr=subprocess.DEVNULL) as doomed:
        wait_until(lambda: list(project.glob(".defectflow/checkpoints/[!.]*.pt")))
        doomed.send_signal(signal.SIGSTOP)
        assert f"Process {doomed.pid} holds" in defectflow(project, "run", code=1).err
        children = psutil.Process(doomed.pid).children(recursive=True)
        doomed.kill()
    assert children
    wait_until(lambda: all(not child.is_running() or child.status() == "zombie" for child in children))

    resumed = defectflow(project, "run", *settings, code=3)
    assert "goes on from its checkpoint" in resumed.err
    assert "rejected" in resumed.out and "below gate.min_map50" in resumed.out
    client = mlflow_of(project)
    runs = client.search_runs([client.get_experiment_by_name("welds").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert [point.step for point in client.get_metric_history(runs[0].info.run_id, "loss")] == [1, 2, 3, 4]
    assert [int(version.version) for version in client.search_model_versions()] == [1]
    with closing(sqlite3.connect(project / ".defectflow/prefect/prefect.db")) as prefect:
        states = prefect.execute("SELECT state_type FROM flow_run ORDER BY created").fetchall()
    assert states[-2:] == [("CRASHED",), ("COMPLETED",)]
    assert defectflow(project, "run", "--json", *settings, code=3).json["last_outcome"] == "rejected"


@pytest.mark.slow
def test_a_forced_run_ships_its_own_training_not_an_interrupted_runs_export(project):
    crash = "import os; from defectflow.cli.main import main; from defectflow.steps import evaluate as step\n"
    crash += "def evaluate(job, model): os._exit(9)\nstep.evaluate = evaluate\nmain()"
    settings = sets("train.epochs=1", "train.input_size=64")
    execute([sys.executable, "-c", crash, "run", *settings], project, code=9)
    (exported,) = project.glob(".defectflow/jobs/run/*/model")
    interrupted = Card.load(exported).lineage["run_id"]
    forced = defectflow(project, "run", "--force", "--json", *settings, code=3)
    assert "training is reused" not in forced.err and "goes on from its checkpoint" not in forced.err
    assert forced.json["run_id"] != interrupted
    logged = mlflow_of(project).download_artifacts(forced.json["run_id"], "model")
    assert Card.load(Path(logged)).lineage["run_id"] == forced.json["run_id"]


@pytest.mark.slow
def test_a_server_that_hangs_gives_an_error_within_a_minute(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        assert "MLflow" in defectflow(project, "run", code=1, env=environment, timeout=60).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--set", "train.epoch=3"], "Did you mean train.epochs?"),
        (["run", "--set", "gate.min_map50=high"], "gate.min_map50"),
        (["run", "--set", "train.weights=gone.pth"], "gone.pth is no file"),
        (["run", "--set", "train.recipe=ssd"], "cannot be shipped"),
        (["ablate", "yolov3", "yolo-v5"], "Did you mean yolov5?"),
        (["ablate", "yolov2:strides=[8,16]"], "needs train.strides [32]"),
        (["check", "gone"], "gone does not exist"),
        (["check", "empty"], "holds no images"),
        (["init", "new", "--data", "empty"], "holds no images"),
        (["init", "."], "never overwritten"),
        (["convert", "data", "data/annotations.json"], "never changed"),
        (["predict", "empty", "data"], "not a model folder"),
        (["schedule", "--cron", "2 am"], "is no schedule"),
        (["schedule", "--cron", "0 2 * * *", "--timezone", "Mars/Olympus"], "is unknown"),
        (["pull", "x", "--from", "https://example.invalid/x"], "s3://bucket/path"),
        (["pull", "data"], "something other than a model"),
    ],
)
def test_bad_input_gets_one_message_and_code_2(project, arguments, cause):
    (project / "empty").mkdir()
    before = contents(project / "data")
    output = defectflow(project, *arguments, code=2)
    assert cause in output.err and output.err.count("\n") == 1 and not output.out
    assert contents(project / "data") == before and not (project / "new").exists()


def test_outside_a_project(tmp_path):
    assert "defectflow init" in defectflow(tmp_path, "run", code=2).err


def test_check_and_convert_need_no_project_and_change_nothing(first_run, tmp_path):
    photos = first_run[0].parent / "photos"
    before, summary = contents(photos), defectflow(tmp_path, "check", photos, "--json").json
    assert (summary["images"], sum(summary["splits"].values())) == (150, 150)
    defectflow(tmp_path, "convert", photos, "out.json")
    assert len(json.loads((tmp_path / "out.json").read_text())["annotations"]) == summary["boxes"]
    assert contents(photos) == before and [file.name for file in tmp_path.iterdir()] == ["out.json"]
