"""The model that release 0.1.0 published still pulls, and its project meets the next candidate at the gate."""

import json
import os
import secrets

import pytest

from tests.cli.commands import defectflow, sets
from tests.making import contents
from tests.released.files import assert_same_verdicts, unpack

pytestmark = pytest.mark.stack


def test_the_published_champion_pulls_meets_the_next_candidate_and_can_be_returned_to(s3, tmp_path):
    plant = unpack(tmp_path)
    project = plant / "welds"
    prefix = f"released-{secrets.token_hex(4)}"
    url = f"s3://defectflow/{prefix}"
    for name, content in contents(plant / "published").items():
        s3.put_object(Bucket="defectflow", Key=f"{prefix}/{name}", Body=content)
    own_stores = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "PREFECT_"))}

    def command(*arguments, code=0):
        return defectflow(project, *arguments, *sets(f"model.publish={url}"), code=code, env=own_stores)

    def pull_published():
        defectflow(plant, "pull", "line", "--from", url, env=own_stores)
        return json.loads((plant / "line/card.json").read_text())["lineage"]["version"]

    assert pull_published() == 1
    assert_same_verdicts(plant, plant / "line")

    # 24 test images prove neither a margin nor a cap for each class.
    result = command("run", "--json", *sets("gate.margin=1", "gate.max_miss_rate=1")).json
    first = json.loads((plant / "run.json").read_text())
    assert (result["outcome"], result["compared_with"], result["version"]) == ("promoted", 1, 2)
    assert (result["dataset"], result["test"]["images"]) == (first["dataset"], first["test"]["images"])

    assert pull_published() == 2
    command("rollback")
    assert pull_published() == 1
    assert_same_verdicts(plant, plant / "line")
