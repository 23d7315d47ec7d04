"""Records to JSON, and back."""

import json
import math
from dataclasses import replace

from defectflow.results import from_json, to_json
from defectflow.results.gate import Check, Shortage
from defectflow.results.research import SearchResult, TrialResult
from defectflow.results.run import RunResult
from tests.stores.versions import run_result


def test_numbers_that_json_lacks_become_null_at_any_depth():
    check = Check("n", "t", None, "m", value=math.nan, limit=1.0, bound=math.inf, shortage=Shortage(1, 2))
    (shown,) = to_json(replace(run_result(), checks=[check]))["checks"]
    assert (shown["value"], shown["limit"], shown["bound"]) == (None, 1.0, None)
    assert "shortage" not in shown


def test_only_an_unchanged_result_has_a_last_outcome():
    assert "last_outcome" not in to_json(run_result())
    assert to_json(run_result().as_unchanged().as_unchanged())["last_outcome"] == "rejected"


def test_a_stored_result_reads_back_with_its_inner_records_and_without_unknown_keys():
    trial = TrialResult(params={"train.zoom": [1, 2]}, number=0, state="complete", origin="drawn", run_id="r")
    result = replace(run_result(), search=SearchResult("d", "r", [trial], trial, "", "search.html"))
    stored = json.loads(json.dumps(to_json(result)))
    assert from_json(RunResult, stored | {"from_a_later_release": 1}) == result
