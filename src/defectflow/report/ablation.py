"""An ablation's table, as lines, a spreadsheet and a page."""

import csv
import io
from collections.abc import Sequence

from defectflow.report.plots import History, curves
from defectflow.report.templating import template
from defectflow.results.research import IN_FOLDER, AblationRow, FigureDifference, SeedStatistics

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
        style = _TITLES[key][1] if key in _TITLES else ".3f"
        table.append([title_of(key), *(_cell(row.figures.get(key, _NOT_MEASURED), style) for row in rows)])
    return table


def gain_lines(rows: Sequence[AblationRow]) -> list[list[str]]:
    """Return what the recipes gain over the first: a line for each figure, with a cell for each of the others."""
    gains = [row.gains.get(rows[0].recipe, {}) for row in rows[1:]]
    keys = dict.fromkeys(key for own in gains for key in own)
    return [[title_of(key), *(gain_cell(own.get(key)) for own in gains)] for key in keys]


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
    return template("ablation.html").render(
        rows=rows, lines=lines(rows), gains=gain_lines(rows), plots=curves(histories), dataset=dataset, score=score
    )


def title_of(key: str) -> str:
    """Return the name by which people know a figure."""
    if key.startswith(IN_FOLDER):
        return f"mAP50 in {key.removeprefix(IN_FOLDER)}"
    return _TITLES[key][0] if key in _TITLES else key.replace("ap50", "AP50", 1)


def gain_cell(gain: FigureDifference | None) -> str:
    """Format a gain with its interval. A star marks one that leaves out 0."""
    if gain is None:
        return "not comparable"
    star = "*" if gain.low > 0 or gain.high < 0 else ""
    return f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}{star})"


def _keys(rows: Sequence[AblationRow]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.figures))


def _cell(figure: SeedStatistics, style: str) -> str:
    if figure.mean is None:
        return "not measurable"
    return f"{figure.mean:{style}}" + (f" ± {figure.spread:{style}}" if figure.spread else "")
