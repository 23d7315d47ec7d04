"""The project, published model and pulled model that release 0.1.0 wrote. make.py says how."""

import json
import tarfile
from pathlib import Path

from defectflow.runtime import Inspector
from defectflow.runtime.loader import load_runtime


def unpack(folder):
    for archive in (Path(__file__).parent / "0.1.0").glob("*.tar.xz"):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
    return folder


def assert_same_verdicts(plant, model):
    """Hold today's runtime to 0.1.0's on every image of the project.

    int8 arithmetic differs a little between processors. So the exact comparison is with the runtime that 0.1.0
    shipped, run here, and that one is held to the verdicts that were recorded.
    """
    recorded = [json.loads(line) for line in (plant / "verdicts.jsonl").read_text().splitlines()]
    published = plant / "published/versions/1"
    then = load_runtime(published).Inspector.load(published, threads=1)
    now = Inspector.load(model, threads=1)
    as_recorded = 0
    for line in recorded:
        expected = then.inspect(plant / line["file"])
        inspection = now.inspect(plant / line["file"])
        assert inspection.verdict == expected.verdict, line["file"]
        assert inspection.detections.records() == expected.detections.records(), line["file"]
        as_recorded += inspection.verdict == line["verdict"]
    assert {line["verdict"] for line in recorded} == {"OK", "NG"}
    assert as_recorded >= len(recorded) - 3
