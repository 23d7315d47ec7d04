import time
from datetime import datetime

from fastapi.testclient import TestClient

from defectflow.recording.recorder import Recorder
from defectflow.recording.settings import RecordSettings
from defectflow.serving.app import create_app
from defectflow.serving.line import Line
from defectflow.serving.shifts import Shifts
from defectflow.serving.watching import ModelWatcher
from tests.cli.commands import wait_until
from tests.runtime.small_model import DARK, write_small_model


def test_when_the_network_fails_no_earlier_ok_stands_for_the_part(tmp_path):
    def out_of_memory(images):
        raise MemoryError

    watcher = ModelWatcher(write_small_model(tmp_path / "model"))
    app = create_app(Line(watcher, Shifts.parse("6"), None), None)
    with TestClient(app, "http://localhost", raise_server_exceptions=False) as client:
        assert client.post("/predict", content=DARK).json()["verdict"] == "OK"
        watcher.model.alone.network = out_of_memory
        assert client.post("/predict?part_id=SN2", content=DARK).status_code == 500
        last = client.get("/page/state").json()["last"]
    assert (last["part_id"], last["verdict"]) == ("SN2", "ERROR") and "MemoryError" in last["error"]


def test_a_bad_min_score_leaves_no_earlier_ok_and_names_are_read_in_any_case(tmp_path):
    app = create_app(Line(ModelWatcher(write_small_model(tmp_path / "model")), Shifts.parse("6"), None), None)
    with TestClient(app, "http://localhost") as client:
        assert client.post("/predict?Part-ID=SN1&Station=A", content=DARK).json()["part_id"] == "SN1"
        assert client.post("/predict?partId=SN2&min_score=0,5", content=DARK).status_code == 422
        assert client.post("http://other.invalid/predict?min_score=2", content=DARK).status_code == 403
        last = client.get("/page/state").json()["last"]
    assert (last["part_id"], last["verdict"]) == ("SN2", "ERROR") and "min_score" in last["error"]


def test_after_a_restart_a_server_counts_only_its_own_parts_of_a_shared_record(tmp_path):
    watcher = ModelWatcher(write_small_model(tmp_path / "model"))
    shifts = Shifts.parse(str((datetime.now().hour + 12) % 24))
    for port, count in ((80, 1), (8000, 2)):
        with Recorder(RecordSettings(tmp_path / "record")) as recorder:
            client = TestClient(create_app(Line(watcher, shifts, recorder, port), None), "http://localhost")
            for _ in range(count):
                client.post("/predict", content=DARK)
    with Recorder(RecordSettings(tmp_path / "record")) as recorder:
        counter = Line(watcher, shifts, recorder, 80).counter
        assert wait_until(lambda: counter.at(time.time()).total) == {"OK": 1}
