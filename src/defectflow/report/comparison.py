"""Runs side by side, as lines of a table and as a page."""

from collections.abc import Sequence

from defectflow.report.plots import History, curves
from defectflow.report.templating import template
from defectflow.results.figures import figure_named
from defectflow.results.research import ComparedRun, ComparisonResult


def lines(result: ComparisonResult) -> list[list[str]]:
    """Return the table: a line for each fact, with a cell for each run."""
    runs = result.runs
    figures = dict.fromkeys(key for run in runs for key in run.figures)
    return [
        ["Run id", *(run.run_id[:8] for run in runs)],
        ["Dataset", *(run.dataset[:8] for run in runs)],
        *([key, *(run.settings[key] for run in runs)] for key in runs[0].settings),
        *([figure_named(key).title, *(_cell(run, key) for run in runs)] for key in figures),
        ["MB", *(f"{run.megabytes:.1f}" for run in runs)],
        ["Latency, ms", *(f"{run.latency_ms:.1f}" for run in runs)],
        ["Training, s", *(f"{run.training_seconds:.0f}" for run in runs)],
    ]


def page(result: ComparisonResult, histories: Sequence[History]) -> str:
    """Render a comparison as an HTML page. `histories` has each run's epochs."""
    plots = curves([(run.name, history) for run, history in zip(result.runs, histories, strict=True)])
    return template("comparison.html").render(result=result, lines=lines(result), plots=plots)


def _cell(run: ComparedRun, key: str) -> str:
    if key not in run.figures:
        return "not measurable"
    value = run.figures[key]
    if key not in run.differences:
        return f"{value:.3f}"
    change = run.differences[key]
    star = "*" if change.low > 0 or change.high < 0 else ""
    return f"{value:.3f} ({change.value:+.3f}: {change.low:+.3f} to {change.high:+.3f}{star})"
