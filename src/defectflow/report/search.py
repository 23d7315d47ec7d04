"""A search's result, as a table, a conclusion and a page."""

from collections.abc import Mapping, Sequence

from defectflow.config.loading import as_yaml
from defectflow.report import plots
from defectflow.report.templating import template
from defectflow.results.research import SearchResult, TrialResult, TrialState

HEADER = ("Trial", "State", "mAP50", "Seconds", "p95 ms", "Settings")


def rows(trials: Sequence[TrialResult]) -> list[list[str]]:
    """Return a row of cells for each trial, to go under `HEADER`."""
    return [_row(trial) for trial in trials]


def conclusion(result: SearchResult) -> str:
    """Say in a few sentences which trial won, and by how much."""
    best = result.best
    current = result.trials[0]
    if best is None or best.value is None:
        return "No trial that finished is within the latency limit. Raise the limit, or search smaller input sizes."
    if not result.lines:
        return f"No trial beat the current settings, at validation mAP50 {best.value:.3f}."
    sentences = [f"Trial {best.number} won, at validation mAP50 {best.value:.3f}."]
    if best.number and current.state == "complete":
        sentences.append(f"The current settings gave {current.value:.3f}.")
    if (best.tuned_value or 0) > best.value:
        sentences.append(f"Its NMS settings raise that to {best.tuned_value:.3f}.")
    return " ".join([*sentences, "The best of many trials is partly luck. To use it, set in params.yaml:"])


def page(result: SearchResult, importances: Mapping[str, float]) -> str:
    """Render a search as an HTML page."""
    drawn = {"Search history": plots.search_history(_values(result, "complete"), _values(result, "pruned"))}
    if importances:
        drawn["Parameter importance"] = plots.importance(importances)
    return template("search.html").render(
        result=result, conclusion=conclusion(result), header=HEADER, rows=rows(result.trials), plots=drawn
    )


def _row(trial: TrialResult) -> list[str]:
    settings = " ".join(f"{key.removeprefix('train.')}={as_yaml(value)}" for key, value in trial.params.items())
    return [
        str(trial.number) if trial.origin == "drawn" else f"{trial.number}, {trial.origin}",
        "too slow" if trial.too_slow else trial.state,
        _cell(trial.value, ".3f"),
        _cell(trial.seconds, ".0f"),
        _cell(trial.latency_ms, ".1f"),
        f"{settings} ({trial.error})" if trial.error else settings,
    ]


def _cell(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _values(result: SearchResult, state: TrialState) -> dict[int, float]:
    return {trial.number: trial.value for trial in result.trials if trial.state == state and trial.value is not None}
