"""A search's result, as a table, a conclusion and a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from defectflow.config.loading import as_yaml
from defectflow.report import plots
from defectflow.report.page import template


def table(trials: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """With its header."""
    rows = [["Trial", "State", "mAP50", "Seconds", "p95 ms", "Settings"]]
    for trial in trials:
        numbers = (("value", ".3f"), ("seconds", ".0f"), ("latency_ms", ".1f"))
        settings = " ".join(f"{key.removeprefix('train.')}={as_yaml(value)}" for key, value in trial["params"].items())
        rows.append(
            [
                f"{trial['number']}" + ("" if trial["origin"] == "drawn" else f", {trial['origin']}"),
                "too slow" if trial["too_slow"] else trial["state"],
                *("" if trial[key] is None else format(trial[key], style) for key, style in numbers),
                settings + (f" ({trial['error']})" if trial["error"] else ""),
            ]
        )
    return rows


def conclusion(result: Mapping[str, Any]) -> str:
    best, current = result["best"], result["trials"][0]
    if not best:
        return "No trial that finished is within the latency limit. Raise the limit, or search smaller input sizes."
    if not result["lines"]:
        return f"No trial beat the current settings, at validation mAP50 {best['value']:.3f}."
    sentences = [f"Trial {best['number']} won, at validation mAP50 {best['value']:.3f}."]
    if best["number"] and current["state"] == "complete":
        sentences.append(f"The current settings gave {current['value']:.3f}.")
    if (best["tuned_value"] or 0) > best["value"]:
        sentences.append(f"Its NMS settings raise that to {best['tuned_value']:.3f}.")
    return " ".join([*sentences, "The best of many trials is partly luck. To use it, set in params.yaml:"])


def page(result: Mapping[str, Any], importances: Mapping[str, float]) -> str:
    complete, pruned = (
        {trial["number"]: trial["value"] for trial in result["trials"] if trial["state"] == state}
        for state in ("complete", "pruned")
    )
    drawn = {"Search history": plots.search_history(complete, pruned)}
    drawn |= {"Parameter importance": plots.importance(importances)} if importances else {}
    header, *rows = table(result["trials"])
    return template("search.html").render(**result, header=header, rows=rows, plots=drawn, said=conclusion(result))
