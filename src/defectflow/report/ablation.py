"""An ablation's table, as rows, a spreadsheet and a page."""

import csv
import io
import math
import statistics
from collections.abc import Sequence
from typing import Any

from defectflow.report.page import template
from defectflow.report.plots import curves

Row = dict[str, Any]
"""`recipe`, `seeds`, `start`, and under `figures` the `mean` and `spread` of each figure."""

_TITLES = {
    "tp": ("TP", ".0f"),
    "fp": ("FP", ".0f"),
    "fn": ("FN", ".0f"),
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "f1": ("F1", ".3f"),
    "mean_iou": ("Mean IoU", ".3f"),
    "map50": ("mAP50", ".3f"),
    "ap75": ("AP75", ".3f"),
    "map50_95": ("mAP50-95", ".3f"),
    "parameters": ("Parameters", ",.0f"),
    "megabytes": ("MB", ".1f"),
    "images_per_second": ("Images a second", ".0f"),
}


def summarise(results: Sequence[dict[str, Any]]) -> list[Row]:
    """The spread is the standard deviation over seeds, or None with one seed."""
    rows = []
    for recipe in dict.fromkeys(result["recipe"] for result in results):
        own = [result for result in results if result["recipe"] == recipe]
        figures = {}
        for key in own[0]["figures"]:
            values = [v for result in own if (v := result["figures"][key]) is not None and not math.isnan(v)]
            spread = statistics.stdev(values) if len(values) > 1 else None
            figures[key] = {"mean": statistics.fmean(values) if values else None, "spread": spread}
        rows.append({"recipe": recipe, "seeds": len(own), "start": own[0]["start"], "figures": figures})
    return rows


def lines(rows: Sequence[Row]) -> list[list[str]]:
    """For people: a line for each figure, with a cell for each recipe."""

    def cell(figure: dict[str, float | None] | None, style: str) -> str:
        if figure is None or figure["mean"] is None:
            return "not measurable"
        return f"{figure['mean']:{style}}" + (f" ± {figure['spread']:{style}}" if figure["spread"] else "")

    titled = ((key, *_TITLES.get(key, (key.replace("ap50", "AP50", 1), ".3f"))) for key in _keys(rows))
    return [[title, *(cell(row["figures"].get(key), style) for row in rows)] for key, title, style in titled]


def spreadsheet(rows: Sequence[Row]) -> str:
    """No cell starts with a user's text, so none can be taken for a formula."""
    columns, text = [(key, kind) for key in _keys(rows) for kind in ("mean", "spread")], io.StringIO()
    csv.writer(text).writerows(
        [
            ["recipe", "seeds", "start", *(f"{key} {kind}" for key, kind in columns)],
            *(
                [r["recipe"], r["seeds"], r["start"], *(r["figures"].get(k, {}).get(kind) for k, kind in columns)]
                for r in rows
            ),
        ]
    )
    return text.getvalue()


def page(rows: Sequence[Row], results: Sequence[dict[str, Any]], dataset: str, score: float) -> str:
    plots = curves([(result["recipe"], result["epochs"]) for result in results])
    return template("ablation.html").render(rows=rows, lines=lines(rows), plots=plots, dataset=dataset, score=score)


def _keys(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row["figures"]))
