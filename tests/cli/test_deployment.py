import base64
import json
import shutil
import sys

import pytest

from defectflow import Inspector
from defectflow.evaluation.predictions import Predictions
from tests.cli.commands import COMMAND, defectflow, execute, mlflow_of
from tests.making import write

# Runs a script in a Python that can import nothing installed but what a model's requirements.txt names.
ONLY_REQUIREMENTS = """
import runpy, sys

REQUIRED = ("numpy", "cv2", "onnxruntime", "simplejpeg")

class Guard:
    def find_spec(name, *_):
        if name.split(".")[0] not in {*sys.stdlib_module_names, *REQUIRED, "defectflow_runtime"}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Guard)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def gates_own(first_run, tmp_path_factory):
    """The test images, with the records that the gate made of them."""
    folder, result = first_run
    stored = mlflow_of(folder).download_artifacts(
        result["run_id"], "detections/candidate.npz", tmp_path_factory.mktemp("g")
    )
    trial = Predictions.load(stored)
    return [folder / "data" / file for file in trial.files], [inspection.record() for inspection in trial.inspections]


def without_files(lines):
    return [{key: value for key, value in line.items() if key != "file"} for line in lines]


def test_a_pulled_model_gives_the_gates_detections_alone(model, gates_own):
    files, records = gates_own
    alone = execute([sys.executable, "-c", ONLY_REQUIREMENTS, "predict.py", *files, "--min-score", 0.001], model)
    assert without_files(alone.lines) == records
    assert without_files(defectflow(model, "predict", ".", *files, "--min-score", 0.001, "--json").lines) == records
    assert Inspector.load(model).inspect(files[0].read_bytes(), min_score=0.001).record() == records[0]
    assert {record["verdict"] for record in records} == {"OK", "NG"}


def test_mlflow_loads_the_champion(first_run, gates_own, monkeypatch):
    import mlflow.pyfunc
    import pandas as pd

    files, records = gates_own
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_of(first_run[0]).tracking_uri)
    champion = mlflow.pyfunc.load_model("models:/welds@champion")
    threshold = first_run[1]["threshold"]
    expected = [r | {"detections": [d for d in r["detections"] if d["score"] >= threshold]} for r in records]
    assert champion.predict(files) == expected
    assert (
        champion.predict(pd.DataFrame({"image": [base64.b64encode(f.read_bytes()).decode() for f in files]}))
        == expected
    )


def test_predict_judges_the_rest_after_a_bad_image_and_draws(model, gates_own, tmp_path):
    for name in ("a/x.jpg", "b/x.jpg"):
        write(tmp_path / "in" / name, gates_own[0][0].read_bytes())
    write(tmp_path / "in/a/broken.jpg", gates_own[0][0].read_bytes()[:900])
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "predict", model, "in", "--json", "--draw", "out"]
    output = execute(command, tmp_path, code=2)
    assert [line["verdict"] for line in output.lines] == ["ERROR", *[gates_own[1][0]["verdict"]] * 2]
    assert sorted(file.parent.name for file in tmp_path.glob("out/*/*.jpg")) == ["a", "b"]
    assert not any(f" {name}\n" in output.err for name in ("mlflow", "torch", "pandas", "rich"))


def test_a_damaged_version_never_replaces_a_working_model(project, model, tmp_path):
    line = shutil.copytree(model, tmp_path / "line")
    defectflow(project, "pull", line, "--version", 1)
    assert json.loads((line / "card.json").read_text())["lineage"]["version"] == 1
    next(project.glob(".defectflow/artifacts/models/**/model.onnx")).write_bytes(b"damaged")
    assert "is damaged where it is stored" in defectflow(project, "pull", line, code=1).err
    assert Inspector.load(line).card == Inspector.load(model).card
