"""What integrators rely on: the names of a part, the record, the metrics and the OpenAPI description."""

import http.client
import sqlite3
from contextlib import closing

import httpx
import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from defectflow.recording.database import DATABASE_FILE
from defectflow.recording.reader import Record, Search
from defectflow.runtime.records import DetectionRecord, InspectionRecord
from defectflow.serving.uploads import MAX_BODY, MAX_NAME
from tests.cli.commands import wait_until
from tests.runtime.small_model import BRIGHT, DARK
from tests.serving.running import CLASS, MODEL, TOKEN, served


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("line")


@pytest.fixture(scope="module")
def client(folder):
    with served(folder, "--record", "record", token=TOKEN) as server:
        yield server.client


def row_of(folder, part_id):
    with Record(folder / "record") as record:
        (row,) = wait_until(lambda: list(record.parts(Search(part_id))), 20)
    return row


def figures(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_a_part_is_recorded_under_the_names_of_its_query_or_form(client, folder):
    names = {"file": "产线 1/a&b.png", "part_id": "SN+1/气", "station": "Cam 2"}
    answer = client.post("/predict", params=names, content=BRIGHT).json()
    row = row_of(folder, names["part_id"])
    assert names.items() <= answer.items()
    assert (row.file, row.station, row.verdict) == (names["file"], "Cam 2", "NG")
    assert (row.model.version, row.image.read_bytes()) == (1, BRIGHT) and row.milliseconds > 0

    client.post("/predict?station=left", data={"part_id": " SN2\r\n", "station": ""}, files={"image": ("b.png", DARK)})
    row = row_of(folder, "SN2")
    assert (row.file, row.station, row.verdict) == ("b.png", "left", "OK")
    assert client.post("/predict", params={"part_id": "x" * (MAX_NAME + 1)}, content=DARK).status_code == 400


def test_min_score_hides_no_defect_from_the_record_or_the_page(client, folder):
    assert client.post("/predict?min_score=1&part_id=SN3", content=BRIGHT).json()["detections"] == []
    for result in (client.get("/page/state").json()["last"], row_of(folder, "SN3").result):
        assert [each["class"] for each in result["detections"]] == [CLASS]


def test_a_refused_upload_is_an_error_on_the_page_and_in_the_record(client, folder):
    client.post("/predict", content=DARK)
    with closing(http.client.HTTPConnection(client.base_url.netloc.decode(), timeout=10)) as link:
        link.request("POST", "/predict?part_id=SN4", headers={"Content-Length": MAX_BODY + 1, **client.headers})
        assert link.getresponse().status == 413
    for result in (client.get("/page/state").json()["last"], row_of(folder, "SN4").result):
        assert result["verdict"] == "ERROR" and "64 MiB" in result["error"]


def test_without_the_token_nothing_is_told_of_a_part_and_none_is_counted(client):
    client.post("/predict", content=BRIGHT)
    before = client.get("/page/state").json()
    guarded = ["GET /metrics", "GET /page/state", f"GET /page/pictures/{before['last']['key']}", "POST /page/photo"]
    with httpx.Client(base_url=client.base_url) as stranger:
        assert {stranger.request(*each.split()).status_code for each in [*guarded, "POST /predict"]} == {401}
    assert client.get("/page/state").json()["shift"] == before["shift"]


def test_the_metrics_count_what_happened(client):
    before = figures(client)
    for image in (DARK, DARK, BRIGHT, b"no image"):
        client.post("/predict", content=image)
    client.post("/predict", content=DARK, headers={"Authorization": ""})
    after = figures(client)
    rises = {
        ("defectflow_parts_total", "OK"): 2,
        ("defectflow_parts_total", "NG"): 1,
        ("defectflow_parts_total", "ERROR"): 1,
        ("defectflow_parts_total", "REVIEW"): 0,
        ("defectflow_defective_parts_total", CLASS): 1,
        ("defectflow_inspection_seconds_count",): 4,
        ("defectflow_refused_requests_total", "401"): 1,
        ("defectflow_record_lost_parts_total",): 0,
    }
    assert {key: after[key] - before[key] for key in rises} == rises
    assert [key[2:] for key in after if key[0] == "defectflow_model_info"] == [(MODEL, "1")]
    assert after[("defectflow_model_following",)] == after[("defectflow_recording",)] == 1


def test_the_answers_are_what_the_description_says(client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    for schema in schemas.values():
        schema["additionalProperties"] = False
    answers = [
        client.get("/health"),
        client.post("/predict?part_id=1&station=2&file=3", content=BRIGHT),
        client.post("/predict?min_score=0", content=DARK),
        client.post("/predict", content=b"no image"),
        client.post("/predict?min_score=2", content=DARK),
        client.post("/predict", files=[("a", b"1"), ("b", b"2")]),
        client.post("/predict", headers={"Authorization": ""}),
    ]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 422, 422, 400, 401]
    for answer in answers:
        operation = document["paths"][answer.url.path][answer.request.method.lower()]
        schema = operation["responses"][str(answer.status_code)]["content"]["application/json"]["schema"]
        jsonschema.validate(answer.json(), schema | {"components": document["components"]})

    assert set(document["paths"]) == {"/predict", "/health", "/metrics"}
    predict = document["paths"]["/predict"]["post"]
    assert {each["name"] for each in predict["parameters"]} == {"min_score", "part_id", "station", "file"}
    assert document["components"]["securitySchemes"].keys() == predict["security"][0].keys()
    assert schemas["Detection"]["properties"].keys() == DetectionRecord.__annotations__.keys()
    assert schemas["Prediction"]["properties"].keys() >= InspectionRecord.__annotations__.keys()


def test_a_locked_record_stops_no_verdict_and_shows_everywhere(client, folder):
    with closing(sqlite3.connect(folder / "record" / DATABASE_FILE, 20)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert client.post("/predict?part_id=SN5", content=BRIGHT).json()["verdict"] == "NG"
        wait_until(lambda: client.get("/health").json()["recording"] is False, 20)
        assert "locked" in client.get("/page/state").json()["warnings"][0]
        assert figures(client)[("defectflow_recording",)] == 0
    assert row_of(folder, "SN5").verdict == "NG"
    wait_until(lambda: client.get("/health").json()["recording"], 20)


@pytest.mark.slow
def test_stopping_writes_every_row_and_the_shifts_counts_survive_it(tmp_path):
    with served(tmp_path, "--record", "record") as server:
        for image in [DARK] * 30 + [BRIGHT] * 4:
            server.client.post("/predict", content=image)
        server.process.terminate()
        assert server.process.wait(30) == 143
    with served(tmp_path, "--record", "record") as server:
        server.client.post("/predict", content=BRIGHT)
        counts = {"OK": 30, "NG": 5, "REVIEW": 0, "ERROR": 0}
        wait_until(lambda: server.client.get("/page/state").json()["shift"]["counts"] == counts, 20)
