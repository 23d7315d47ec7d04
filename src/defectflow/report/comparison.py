"""Runs side by side, as lines of a table and as a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from defectflow.report.page import template
from defectflow.report.plots import History, curves

_TITLES = {
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "accuracy": "Accuracy",
    "escape_rate": "Escapes",
    "overkill_rate": "Overkill",
}
_COSTS = {"megabytes": ("MB", ".1f"), "latency_ms": ("Latency, ms", ".1f"), "training_seconds": ("Training, s", ".0f")}


def lines(result: Mapping[str, Any]) -> list[list[str]]:
    """A line for each fact, with a cell for each run."""
    runs = result["runs"]
    figures = dict.fromkeys(key for run in runs for key in run["figures"])
    return [
        ["Run id", *(run["run_id"][:8] for run in runs)],
        ["Dataset", *(run["dataset"][:8] for run in runs)],
        *([key, *(run["settings"][key] for run in runs)] for key in runs[0]["settings"]),
        *([_TITLES.get(key, key.replace("ap50", "AP50", 1)), *(_cell(run, key) for run in runs)] for key in figures),
        *([title, *(format(run[key], style) for run in runs)] for key, (title, style) in _COSTS.items()),
    ]


def page(result: Mapping[str, Any], histories: Sequence[History]) -> str:
    plots = curves([(run["name"], history) for run, history in zip(result["runs"], histories, strict=True)])
    return template("comparison.html").render(**result, lines=lines(result), plots=plots)


def _cell(run: Mapping[str, Any], key: str) -> str:
    if (value := run["figures"].get(key)) is None:
        return "not measurable"
    if not (change := run["differences"].get(key)):
        return f"{value:.3f}"
    low, high = change["low"], change["high"]
    interval = f"{low:+.3f} to {high:+.3f}{'*' if low > 0 or high < 0 else ''}"
    return f"{value:.3f} ({change['value']:+.3f}: {interval})"
