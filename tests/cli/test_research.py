import csv
import json
from pathlib import Path

import pytest

from defectflow.config.recipes import RECIPES
from defectflow.data.sample import write_sample
from defectflow.data.spot_welds import SCENES
from tests.cli.commands import children_of, defectflow, mlflow_of, sets
from tests.cli.conftest import HOSTILE

RIVALS = ("yolov3-wk", "yolov3-dw", "yolo-lite", "tiny-yolo-dense", "yolov2-reduced", "yolov2-vehicle")
TINY = sets("train.epochs=1", "train.width=0.125", "train.input_size=128")


def test_recipes_needs_no_project(tmp_path):
    listed = {row["name"]: row["parameters"] for row in defectflow(tmp_path, "recipes", "--json").json}
    assert list(listed) == list(RECIPES) and len(listed) == 25 and listed["yolov3"] == 61_545_274


def test_an_ablation_is_one_parent_run_and_a_table(project, page):
    entries = ["yolov2-tiny", "default:box_loss=giou"]
    result = defectflow(project, "ablate", *entries, "--seeds", 2, "--json", *TINY).json
    assert [(row["recipe"], row["seeds"], row["start"].split()[0]) for row in result["rows"]] == [
        (entries[0], 2, "random"),
        (entries[1], 2, "pretrained"),
    ]

    client = mlflow_of(project)
    parent = client.get_run(result["run_id"])
    children = children_of(client, result["run_id"])
    assert [run.info.status for run in (parent, *children)] == ["FINISHED"] * 5
    assert not any(key.startswith("test") for run in children for key in run.data.metrics)
    own = [run for run in children if run.data.params["train.box_loss"] == "giou"]
    scores = [run.data.metrics["final_map50"] for run in own]
    assert {run.data.params["train.seed"] for run in own} == {"0", "1"}
    assert result["rows"][1]["figures"]["map50"] == pytest.approx(
        {"mean": sum(scores) / 2, "spread": abs(scores[0] - scores[1]) / 2**0.5}
    )
    means = [row["figures"]["map50"]["mean"] for row in result["rows"]]
    gain = result["rows"][1]["gains"][entries[0]]["map50"]
    assert gain["low"] < gain["value"] == pytest.approx(means[1] - means[0]) and gain["value"] < gain["high"]
    anchored = next(run for run in children if run not in own)
    assert [file.path for file in client.list_artifacts(anchored.info.run_id, "plots")] == ["plots/anchors.svg"]

    with Path(result["table"]).open() as file:
        assert [row["recipe"] for row in csv.DictReader(file)] == entries
    page.goto(Path(result["report"]).as_uri())
    assert f"AP50 {HOSTILE}" in page.inner_text("#figures") and page.locator("img").count() == 3
    assert f"{gain['value']:+.3f} ({gain['low']:+.3f} to" in page.inner_text("#gains")


@pytest.mark.slow
def test_the_rivals_are_compared_scene_by_scene(tmp_path):
    defectflow(tmp_path, "init", ".", "--sample", "spot-welds")
    rows = defectflow(tmp_path, "ablate", *RIVALS, "hough", "--json", *TINY).json["rows"]
    assert [row["recipe"] for row in rows] == [*RIVALS, "hough"]
    assert all(f"map50 in {scene}" in row["figures"] for row in rows for scene in SCENES)
    assert rows[-1]["figures"]["map50 in plain"]["mean"] > rows[-1]["figures"]["map50 in rusty"]["mean"]


@pytest.mark.slow
@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_meets_the_gate(tmp_path, name):
    write_sample(tmp_path / "data", count=120)
    defectflow(tmp_path, "init", ".", "--data", "data")
    result = defectflow(tmp_path, "run", "--json", *TINY, *sets(f"train.recipe={name}"), code=3).json
    assert result["outcome"] == "rejected" and any("mAP50" in reason for reason in result["reasons"])


def test_a_class_agnostic_recipe_takes_the_whole_path(project):
    lax = ["min_map50=0", "min_accuracy=0", "max_escape_rate=1", "max_overkill_rate=1", "max_miss_rate=1"]
    settings = sets("train.recipe=metal-yolov3", "train.depth=0.33", *(f"gate.{s}" for s in lax))
    result = defectflow(project, "run", "--json", *TINY, *settings, code=3).json
    assert list(result["test"]["ap50"]) == ["defect"]
    assert result["outcome"] == "rejected" and "worse than the champion" in result["reasons"][0]
    assert "metal-yolov3, from random weights" in Path(result["report"]).read_text()


@pytest.mark.slow
def test_settings_that_training_does_not_read_reuse_its_weights_and_reach_the_model(project):
    (checkpoint,) = project.glob(".defectflow/checkpoints/*")
    trained_at = checkpoint.stat().st_mtime_ns
    settings = sets("train.nms=linear", "train.nms_iou=0.3", "train.int8=false", "train.device=cpu", "gate.min_map50=1")
    result = defectflow(project, "run", "--json", *settings, code=3).json
    assert checkpoint.stat().st_mtime_ns == trained_at
    (card,) = project.glob(f".defectflow/artifacts/{result['run_id']}/**/card.json")
    stored = json.loads(card.read_bytes())
    assert (stored["nms"], stored["nms_iou"], stored["precision_note"]) == ("linear", 0.3, "train.int8 is off.")
    assert "train.anchors has no effect" in defectflow(project, "run", *sets("train.anchors=5"), code=2).err
    defectflow(project, "models", *sets("train.anchors=5"))
