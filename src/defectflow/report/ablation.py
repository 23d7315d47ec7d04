"""An ablation's table, as lines, a spreadsheet and a page."""

import csv
import io
from collections.abc import Sequence

from defectflow.report.plots import History, curves
from defectflow.report.templating import template
from defectflow.results.research import AblationRow, SeedStatistics

_NOT_MEASURED = SeedStatistics(None, None)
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


def lines(rows: Sequence[AblationRow]) -> list[list[str]]:
    """Return the table for people: a line for each figure, with a cell for each recipe."""
    table = []
    for key in _keys(rows):
        title, style = _TITLES.get(key, (key.replace("ap50", "AP50", 1), ".3f"))
        table.append([title, *(_cell(row.figures.get(key, _NOT_MEASURED), style) for row in rows)])
    return table


def spreadsheet(rows: Sequence[AblationRow]) -> str:
    """Return the table as CSV. No cell starts with a user's text, so none can be taken for a formula."""
    keys = _keys(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["recipe", "seeds", "start", *(f"{key} {kind}" for key in keys for kind in ("mean", "spread"))])
    for row in rows:
        figures = [row.figures.get(key, _NOT_MEASURED) for key in keys]
        numbers = [number for figure in figures for number in (figure.mean, figure.spread)]
        writer.writerow([row.recipe, row.seeds, row.start, *numbers])
    return text.getvalue()


def page(rows: Sequence[AblationRow], histories: Sequence[tuple[str, History]], dataset: str, score: float) -> str:
    """Render an ablation as an HTML page. `histories` has each trial's recipe and epochs."""
    plots = curves(histories)
    return template("ablation.html").render(rows=rows, lines=lines(rows), plots=plots, dataset=dataset, score=score)


def _keys(rows: Sequence[AblationRow]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.figures))


def _cell(figure: SeedStatistics, style: str) -> str:
    if figure.mean is None:
        return "not measurable"
    return f"{figure.mean:{style}}" + (f" ± {figure.spread:{style}}" if figure.spread else "")
