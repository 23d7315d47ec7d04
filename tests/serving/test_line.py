from fastapi.testclient import TestClient

from defectflow.serving.app import create_app
from defectflow.serving.line import Line
from defectflow.serving.shifts import Shifts
from defectflow.serving.watching import ModelWatcher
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
