import http.client
import json
import os
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import httpx
import pytest

from defectflow import Inspector
from defectflow.evaluation.gate import Decision
from defectflow.files import staged
from defectflow.project import Project
from defectflow.results.models import VersionFacts
from defectflow.runtime import Card
from defectflow.serving.uploads import MAX_BODY
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from tests.cli.commands import COMMAND, background, defectflow, wait_until


@contextmanager
def serving(folder, log, *arguments, **variables):
    command = [*COMMAND, "serve", "--port", 0, "--poll", 0.1, *arguments]
    with background(command, folder, log, env=os.environ | variables) as server:
        wait_until(lambda: "http://" in log.read_text() or server.poll() is not None)
        with httpx.Client(base_url=re.search(r"http://\S+", log.read_text())[0], timeout=60) as client:
            yield client
        server.terminate()
        assert server.wait(30) == 143 and "Traceback" not in log.read_text()


@pytest.fixture
def photo(first_run):
    return min(first_run[0].glob("data/*/*.jpg"))


def test_it_answers_as_predict_does_and_refuses_bad_requests(model, photo, tmp_path):
    (expected,) = defectflow(tmp_path, "predict", model, photo, "--json", "--min-score", 0.001).lines
    expected |= {"model": "welds", "version": 1}
    with serving(tmp_path, tmp_path / "log", model) as client:
        assert client.post("/predict?min_score=0.001", content=photo.read_bytes()).json() == expected | {"file": None}
        form = {"image": ("缺陷.jpg", photo.read_bytes())}
        assert client.post("/predict?min_score=0.001", files=form).json() == expected | {"file": "缺陷.jpg"}
        assert client.get("/health").json() == {"status": "ok", "model": "welds", "version": 1, "following": True}

        truncated = client.post("/predict", content=photo.read_bytes()[:900])
        assert (truncated.status_code, truncated.json()["verdict"]) == (422, "ERROR")
        refused = [
            client.post("/predict"),
            client.post("/predict?min_score=2", content=photo.read_bytes()),
            client.post("/predict", files=[("a", b"1"), ("b", b"2")]),
            client.post("/predict", content=b"x", headers={"Content-Type": "multipart/form-data; boundary=b"}),
            client.post("/predict", content=(bytes(2**20) for _ in range(65))),
            client.post("/predict", content=photo.read_bytes(), headers={"Host": "elsewhere.invalid"}),
        ]
        assert [response.status_code for response in refused] == [422, 422, 400, 400, 413, 403]
        announced = http.client.HTTPConnection(client.base_url.netloc.decode(), timeout=10)
        announced.request("POST", "/predict", headers={"Content-Length": MAX_BODY + 1})
        assert announced.getresponse().status == 413, "without waiting for the body"


def test_beyond_loopback_it_needs_a_token(model, photo, tmp_path):
    assert "DEFECTFLOW_TOKEN" in defectflow(tmp_path, "serve", model, "--host", "0.0.0.0", code=2).err
    with serving(tmp_path, tmp_path / "log", model, DEFECTFLOW_TOKEN="a" * 20) as client:
        headers = [{}, {"Authorization": "Bearer " + "b" * 20}, {"Authorization": "Bearer " + "a" * 20}]
        codes = [client.post("/predict", content=photo.read_bytes(), headers=each).status_code for each in headers]
        assert codes == [401, 401, 200]


def test_it_follows_the_champion_and_keeps_its_model_when_the_new_one_or_the_registry_fails(project, model, tmp_path):
    registry = Registry(Project.open(project))

    def promote(folder):
        run = Run.start(registry.project, "test", {})
        run.log_folder(folder, "model")
        registry.register(run.id, Decision("promoted", 5, [], []), registry.champion(), VersionFacts())

    damaged = shutil.copytree(model, tmp_path / "damaged")
    (damaged / "model.onnx").write_bytes(b"damaged")
    with serving(project, tmp_path / "log") as client:

        def reaches(version, following):
            wanted = {"version": version, "following": following}
            wait_until(lambda: wanted.items() <= client.get("/health").json().items(), 30)

        promote(model)
        reaches(2, True)
        promote(damaged)
        reaches(2, False)
        for _ in range(2):
            registry.rollback("")
        reaches(1, True)
        (project / ".defectflow/mlflow.db").write_bytes(b"no database" * 1000)
        reaches(1, False)
    assert "does not match the checksum" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("seconds", "swaps"), [(2, 2), pytest.param(60, 5, marks=pytest.mark.slow)])
def test_no_request_fails_while_models_are_swapped(model, photo, tmp_path, seconds, swaps):
    line, done, image = shutil.copytree(model, tmp_path / "line"), threading.Event(), photo.read_bytes()
    verdict = Inspector.load(model).inspect(image).verdict

    def ask(address):
        link, versions = http.client.HTTPConnection(address), []
        while not done.is_set():
            link.request("POST", "/predict", image)
            response = link.getresponse()
            answer = json.loads(response.read())
            assert (response.status, answer["verdict"]) == (200, verdict)
            versions.append(answer["version"])
        return versions

    with serving(tmp_path, tmp_path / "log", line) as client, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(ask, client.base_url.netloc.decode()) for _ in range(8)]
        try:
            for version in range(2, swaps + 2):
                with staged(line) as draft:
                    card = Card.load(shutil.copytree(model, draft))
                    replace(card, lineage=card.lineage | {"version": version}).save(draft)
                wait_until(lambda version=version: client.get("/health").json()["version"] == version)
                time.sleep(seconds / swaps)
        finally:
            done.set()
        for versions in (each.result() for each in clients):
            assert versions == sorted(versions) and set(versions) >= set(range(2, swaps + 2))
