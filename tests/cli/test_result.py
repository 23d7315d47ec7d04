"""What `run` says of a result, which may be an earlier run's."""

import pytest

from defectflow.cli.result import print_result
from defectflow.results import from_json
from defectflow.results.gate import SHADOW_ADVICE
from defectflow.results.run import RunResult

RESULT = {
    "version": 2,
    "compared_with": 1,
    "champion": 2,
    "test": dict.fromkeys(["map50", "map50_95", "accuracy", "escape_rate", "overkill_rate"]) | {"images": 9},
    "dataset": "d",
    "run_id": "r",
    "report_url": None,
    "checks": [],
    "test_uses": 1,
    "threshold": 0.5,
    "threshold_note": "",
    "reasons": [],
    "more_test_images": None,
    "report": "report.html",
}
REPEATED = {"outcome": "unchanged", "last_outcome": "promoted"}
TRAINING = {"start": "version 1", "still_improving": True, "message": "More time would have helped."}
REMEDY = {"kind": "labels", "message": "Look at them.", "share": 1, "files": [f"{n}.png" for n in range(7)]}
REJECTED = {"outcome": "rejected", "version": None}


@pytest.mark.parametrize(
    ("fields", "true", "false"),
    [
        ({"outcome": "promoted"}, "promoted: version 2 became champion", "unchanged"),
        (REPEATED | {"champion": 1}, "version 1 is champion now", "became champion"),
        (REPEATED | {"champion": None}, "there is no champion", "pull"),
        (REPEATED | {"compared_with": 2}, "unchanged: version 2 stays champion", "as in the last run"),
        (REPEATED | {"last_outcome": "inconclusive"}, "made champion since", "approve"),
        ({"outcome": "inconclusive", "champion": 1}, "approve 2", "add labelled images"),
        ({"outcome": "inconclusive", "champion": 1, "more_test_images": 80}, "add labelled images", "pull"),
        ({"outcome": "inconclusive", "champion": 1, "reasons": [SHADOW_ADVICE]}, "Next: defectflow shadow", "pull"),
        ({"outcome": "rejected", "version": None, "champion": None}, "no version was registered", "champion"),
        ({"outcome": "rejected", "version": None}, "docs/rejections.md", "approve"),
        ({"outcome": "promoted", "training": TRAINING}, "More time would have helped.", "remedy"),
        (REJECTED | {"remedies": [REMEDY]}, "Likeliest remedy: Look at them.\n  data/0.png", "6.png"),
    ],
)
def test_the_words_are_true(capsys, fields, true, false):
    print_result(from_json(RunResult, RESULT | fields))
    printed = capsys.readouterr().out
    assert true in printed and false not in printed
