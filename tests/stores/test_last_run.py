"""When the last run's result still stands."""

from dataclasses import replace

import pytest

from defectflow.stores.connection import connect, tracking_uri
from defectflow.stores.last_run import recall, remember
from tests.stores.versions import run_result, submit


def test_a_result_comes_back_whole_for_the_same_status_or_content(project):
    result = run_result()
    remember(project, "status", result)
    report = str(project.state / "reports/report.html")
    expected = replace(result, outcome="unchanged", last_outcome="rejected", report=report)
    assert recall(project, "status") == recall(project, "touched", "d") == expected
    remember(project, "touched", expected)
    assert recall(project, "touched") == expected
    assert recall(project, "edited") is recall(project, "edited", "other") is None
    assert recall(project.changed({"train.seed": 7}), "touched") is None


@pytest.mark.parametrize(("deleted", "is_shared"), [("version", False), ("model", False), ("version", True)])
def test_a_result_whose_version_is_deleted_no_longer_stands(project, monkeypatch, deleted, is_shared):
    if is_shared:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(project))
    remember(project, "status", run_result("promoted", submit(project, "promoted").version))
    assert recall(project, "status").champion == 1
    if deleted == "version":
        connect(project).delete_model_version("welds", "1")
    else:
        connect(project).delete_registered_model("welds")
    assert recall(project, "status") is None
