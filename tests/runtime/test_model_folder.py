import base64
import json
import os
import sys

import cv2
import numpy as np
import pandas as pd
import pytest

from defectflow.export.folder import RUNTIME_PACKAGE
from defectflow.stores.flavour import log_model
from tests.cli.commands import COMMAND, execute
from tests.making import write
from tests.runtime.small_model import BRIGHT, DARK, write_small_model


class Unlogged:
    id = "0" * 32

    def log_folder(self, *_):
        pass


def mlflow_model(folder):
    import mlflow.pyfunc

    log_model(Unlogged(), folder, RUNTIME_PACKAGE)
    return mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("small") / "model")


@pytest.fixture(scope="module")
def pyfunc(folder):
    return mlflow_model(folder)


def verdicts(records):
    return [record["verdict"] for record in records]


@pytest.mark.parametrize("script", [False, True])
def test_every_image_gets_one_line_and_other_files_are_counted(folder, tmp_path, script):
    photos = tmp_path / "photos"
    for name, suffix in {"a.avif": ".avif", "b.dib": ".bmp", "z/c.gif": ".gif", "z/no suffix": ".png"}.items():
        write(photos / name, cv2.imencode(suffix, np.full((32, 32, 3), 250, np.uint8))[1].tobytes())
    write(photos / "d.heic", b"\0\0\0\x18ftypheic" + bytes(40))
    write(tmp_path / "elsewhere/e.png", DARK)
    for name in ("notes.txt", "z/labels.xml", "Thumbs.db"):
        write(photos / name, "BMW parts")
    os.mkfifo(photos / "pipe")
    for link, target in {"z/loop": photos, "alias": photos / "z", "more": tmp_path / "elsewhere"}.items():
        (photos / link).symlink_to(target)
    command = [sys.executable, folder / "predict.py"] if script else [*COMMAND, "predict", "--json", folder]
    output = execute([*command, "."], photos, code=2)
    assert [(line["file"], line["verdict"]) for line in output.lines] == [
        ("a.avif", "NG"),
        ("b.dib", "NG"),
        ("d.heic", "ERROR"),
        ("more/e.png", "OK"),
        ("z/c.gif", "NG"),
        ("z/no suffix", "NG"),
    ]
    assert "3 other files" in output.err and "1 hidden" in output.err


def test_mlflow_takes_every_documented_form(pyfunc, tmp_path):
    paths = [write(tmp_path / "a.png", BRIGHT), write(tmp_path / "b.png", DARK)]
    texts = [base64.b64encode(image).decode() for image in (BRIGHT, DARK)]
    arrays = [np.full((32, 32), level, np.uint8) for level in (250, 100)]
    for images in (paths, texts, [BRIGHT, DARK], arrays):
        for given in (images, pd.DataFrame({"serial": [1, 2], "image": images}), {"image": images}):
            assert verdicts(pyfunc.predict(given)) == ["NG", "OK"]
        assert verdicts(pyfunc.predict(images[0])) == ["NG"]
    assert verdicts(pyfunc.predict([None, DARK])) == ["ERROR", "OK"]


def test_mlflow_never_judges_the_rows_of_a_picture(pyfunc):
    colour = np.full((48, 64, 3), 250, np.uint8)
    assert verdicts(pyfunc.predict(colour)) == ["ERROR"]
    assert verdicts(pyfunc.predict({"image": colour}, params={"channels": "bgr"})) == ["NG"]
    assert verdicts(pyfunc.predict(np.stack([colour, colour // 3]), params={"channels": "rgb"})) == ["NG", "OK"]
    for given in (colour.transpose(2, 0, 1), colour.tolist(), pd.DataFrame(colour[..., 0]), colour.ravel()):
        with pytest.raises(ValueError, match="a list of images"):
            pyfunc.predict(given)


def test_mlflows_server_passes_on_images_and_params(pyfunc):
    from fastapi.testclient import TestClient
    from mlflow.pyfunc import scoring_server

    text = base64.b64encode(DARK).decode()
    client = TestClient(scoring_server.init(pyfunc))
    for body in (
        {"dataframe_records": [{"image": text}]},
        {"dataframe_split": {"columns": ["image"], "data": [[text]]}},
        {"inputs": [text]},
        {"inputs": {"image": [text]}},
        {"inputs": [{"image": text}]},
        {"instances": [{"image": text}]},
    ):
        answers = [client.post("/invocations", json=body | more) for more in ({}, {"params": {"min_score": 0.1}})]
        records = [json.loads(answer.text)["predictions"] for answer in answers]
        assert [(record["verdict"], len(record["detections"])) for (record,) in records] == [("OK", 0), ("OK", 1)], body
    assert client.post("/invocations", json={"inputs": [text], "params": {"min_score": 2}}).status_code == 400


def test_each_model_in_a_process_runs_its_own_runtime(pyfunc, tmp_path):
    other = write_small_model(tmp_path / "other")
    with (other / RUNTIME_PACKAGE / "inspector.py").open("a") as source:
        source.write("\nInspection.record = lambda self: {'verdict': 'other'}\n")
    assert verdicts(mlflow_model(other).predict([DARK]) + pyfunc.predict([DARK])) == ["other", "OK"]
    assert not (other / RUNTIME_PACKAGE / "__pycache__").exists()
