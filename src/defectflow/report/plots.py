"""The report's plots, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.precision import curve
from defectflow.evaluation.threshold import share_below

# Text stays text: the browser draws any script, and a $ in a class name starts no formula.
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_CURVES = 10


def plots(own: Evidence, champion: Evidence | None, history: Sequence[Mapping[str, float]]) -> dict[str, bytes]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        drawn = {
            "precision-recall": _precision_recall(own, champion),
            "threshold": _trade_off(own),
            "losses": _by_epoch(history, "Training loss", ["loss", "class_loss", "box_loss"]),
            "validation": _by_epoch(history, "Validation", ["val_map50", "val_map50_95"]),
        }
        return {name: _svg(axes) for name, axes in drawn.items()}


def _axes(title: str, x: str, y: str = "") -> Axes:
    axes = Figure(figsize=(5.2, 3.3)).add_axes((0.11, 0.14, 0.86, 0.77))
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    lines = [line for line in axes.lines if line.get_gid()]
    if lines:
        axes.legend(lines, [str(line.get_label()) for line in lines], frameon=False, fontsize=8)
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))  # type: ignore[union-attr]
    return svg.getvalue()


def _line(axes: Axes, x: object, y: object, label: str, **style: object) -> None:
    axes.plot(x, y, label=label[:40], gid=f"line{len(axes.lines)}", **style)  # type: ignore[arg-type]


def _precision_recall(own: Evidence, champion: Evidence | None) -> Axes:
    axes = _axes("Precision and recall at IoU 0.5" + (" (champion dotted)" if champion else ""), "Recall", "Precision")
    commonest = sorted(own.matches, key=lambda name: -own.matches[name].truths.sum())[:_MOST_CURVES]
    for index, name in enumerate(sorted(name for name in commonest if own.matches[name].truths.any())):
        for evidence in (own, champion) if champion else (own,):
            found, precision = curve(evidence.matches[name])
            recall, envelope = (found / own.matches[name].truths.sum(), np.maximum.accumulate(precision[::-1])[::-1])
            if evidence is own:
                _line(axes, recall, envelope, name, color=f"C{index}")
            else:
                axes.plot(recall, envelope, ":", color=f"C{index}")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return axes


def _trade_off(own: Evidence) -> Axes:
    axes = _axes("Escapes against overkill", "Score threshold", "Share of test parts, %")
    thresholds, defective = np.linspace(0.001, 1, 200), own.defective
    if defective.any():
        _line(axes, thresholds, 100 * share_below(own.top_score[defective], thresholds), "Escapes", color="C3")
    if not defective.all():
        _line(axes, thresholds, 100 - 100 * share_below(own.top_score[~defective], thresholds), "Overkill", color="C0")
    _line(axes, [own.card.threshold] * 2, [0, 100], "The stored threshold", color="grey", linestyle="--")
    return axes


def _by_epoch(history: Sequence[Mapping[str, float]], title: str, keys: list[str]) -> Axes:
    axes = _axes(title, "Epoch")
    for key in keys:
        known = [epoch for epoch in history if key in epoch]
        _line(axes, [epoch["epoch"] for epoch in known], [epoch[key] for epoch in known], key, marker=".")
    axes.set_ylim(bottom=0)
    return axes
