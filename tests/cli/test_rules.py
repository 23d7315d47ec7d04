"""A plant's rules, from the settings to every interface."""

import sys
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest

from defectflow.data.sample import write_sample
from defectflow.runtime import Card
from defectflow.runtime.rules import Rules
from tests.cli.commands import defectflow, execute, sets
from tests.cli.test_deployment import without_files
from tests.cli.test_serve import serving
from tests.making import read, write
from tests.runtime.small_model import write_small_model
from tests.runtime.test_model_folder import mlflow_model


def records_of_every_interface(model, files, log):
    """Return the records of `predict`, once the folder's own script, the server and MLflow's model have given them."""
    records = without_files(defectflow(model, "predict", ".", *files, "--json").lines)
    assert without_files(execute([sys.executable, "-B", "predict.py", *files], model).lines) == records
    with serving(model, log, model) as client:
        for file, record in zip(files, records, strict=True):
            answer = client.post("/predict", content=file.read_bytes())
            assert answer.status_code == 200 and record.items() <= answer.json().items()
    assert mlflow_model(model).predict(files) == records
    return records


def test_review_and_sizes_come_through_every_interface(tmp_path):
    model = write_small_model(tmp_path / "model")
    rules = Rules(mm_per_pixel=0.1, min_size={"dent": 1.0}, review_share=0.1)
    replace(Card.load(model), rules=rules, review_from=0.3).save(model)
    files = [
        write(tmp_path / f"{number}.png", np.full((side, side), level, np.uint8))
        for number, (side, level) in enumerate([(32, 250), (64, 250), (64, 100), (64, 50)])
    ]
    records = records_of_every_interface(model, files, tmp_path / "log")
    assert [record["verdict"] for record in records] == ["OK", "NG", "REVIEW", "OK"]
    found = [(each["counted"], each.get("rule"), each["size_mm"]) for r in records for each in r["detections"]]
    assert found == [(False, "min_size", 0.8), (True, None, 1.6), (False, "review", 1.6)]
    words = defectflow(model, "predict", ".", *files, "--draw", tmp_path / "drawn").out
    assert "0.8 mm, at [0, 0, 8, 8] (under rules.min_size)" in words and "2 OK, 1 NG, 1 REVIEW" in words


@pytest.mark.slow
def test_the_sample_with_pores_excused_and_then_with_other_rules(tmp_path):
    write_sample(tmp_path / "photos", count=400)
    project = tmp_path / "project"
    model = tmp_path / "model"
    write(project / "params.yaml", "model.name: welds\ntrain.epochs: 14\nrules.mm_per_pixel: 0.05\n")
    defectflow(tmp_path, "init", "project", "--data", "photos")
    refusal = defectflow(project, "run", *sets("rules.min_size={pores: 1.5}"), code=2)
    assert "Did you mean pore?" in refusal.err and not list(project.glob(".defectflow/checkpoints/*"))

    first = defectflow(project, "run", "--json", *sets("rules.min_size={pore: 1.5}")).json
    assert first["outcome"] == "promoted" and "pore" not in first["test"]["miss_rate"]
    defectflow(project, "pull", model)
    write_sample(tmp_path / "lot", count=100, seed=1)
    pores = [each.path for each in read(tmp_path / "lot").examples if each.defect_classes(()) == {"pore"}]
    records = records_of_every_interface(model, pores, tmp_path / "log")
    assert len(records) >= 5 and {record["verdict"] for record in records} == {"OK"}
    assert {each["rule"] for record in records for each in record["detections"]} == {"min_size"}
    predicted = Counter(
        line["verdict"] for line in defectflow(tmp_path, "predict", model, "lot/images", "--json").lines
    )
    assert defectflow(tmp_path, "evaluate", model, "lot", "--json").json["counts"]["verdicts"] == predicted
    smaller = write(tmp_path / "smaller.png", cv2.resize(cv2.imread(str(pores[0])), None, fx=0.95, fy=0.95))
    assert defectflow(model, "predict", ".", smaller, "--json").json["verdict"] == "NG"

    stricter = defectflow(project, "run", "--json", *sets("rules.review_share=0.1"))
    assert (stricter.json["outcome"], stricter.json["version"]) == ("promoted", 2)
    assert stricter.json["test"]["review_rate"] <= 0.1 and "training is reused" in stricter.err
