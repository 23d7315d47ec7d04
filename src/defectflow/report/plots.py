"""The report's plots, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.precision import curve
from defectflow.evaluation.rates import share_below
from defectflow.evaluation.review import ReviewPoint
from defectflow.training.epochs import Epoch

# Text stays text: the browser draws any script, and a $ in a class name starts no formula.
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_CURVES = 10
CURVES = {"val_map50": "Validation mAP50", "val_map50_95": "Validation mAP50-95", "loss": "Training loss"}

History = Sequence[Mapping[str, float]]


def plots(
    own: Evidence, champion: Evidence | None, epochs: Sequence[Epoch], review: Sequence[ReviewPoint] = ()
) -> dict[str, bytes]:
    """Draw those of a run's plots that apply to its model, and return them by name."""
    history = [epoch.figures() for epoch in epochs]
    losses = dict.fromkeys(key for epoch in history for key in epoch if key.endswith("loss"))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        drawn = {"threshold": _trade_off(own)}
        if any(matches.truths.any() for matches in own.matches.values()):
            drawn["precision-recall"] = _precision_recall(own, champion if champion and champion.matches else None)
        else:
            drawn["scores"] = _scores(own)
        if review:
            drawn["review"] = _review(review)
        if history:
            drawn["losses"] = _by_epoch("Training loss", [(key, history, key) for key in losses])
            drawn["validation"] = _by_epoch("Validation", [(k, history, k) for k in ("val_map50", "val_map50_95")])
        return {name: _svg(axes) for name, axes in drawn.items()}


def search_history(values: Mapping[int, float], pruned: Mapping[int, float]) -> bytes:
    """Plot the values of complete and of pruned trials, both by trial number."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("Search history", "Trial", "Validation mAP50")
        best = np.maximum.accumulate(list(values.values()))
        _line(axes, list(values), best, "Best so far", drawstyle="steps-post")
        _line(axes, list(values), list(values.values()), "Complete", marker="o", linestyle="", color="C0")
        _line(
            axes, list(pruned), list(pruned.values()), "Pruned, when it stopped", marker="x", linestyle="", color="C7"
        )
        axes.locator_params("x", integer=True)
        return _svg(axes)


def importance(shares: Mapping[str, float]) -> bytes:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("Which settings mattered", "Share of the importance")
        axes.set_position((0.42, 0.14, 0.55, 0.77))
        shown = list(shares)[:_MOST_CURVES][::-1]
        axes.barh(shown, [shares[name] for name in shown])
        return _svg(axes)


def curves(runs: Sequence[tuple[str, History]]) -> dict[str, bytes]:
    """Plot the runs' figures by epoch, and return the plots by title. Runs with one label share a colour."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        return {
            title: _svg(_by_epoch(title, [(label, history, key) for label, history in runs]))
            for key, title in CURVES.items()
        }


def anchor_fit(mean_ious: Mapping[int, float], used: int) -> bytes:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("How well k anchors fit the training boxes", "k", "Mean IoU")
        axes.plot(list(mean_ious), list(mean_ious.values()), marker=".")
        _line(axes, [used], [mean_ious[used]], "In use", marker="o", linestyle="")
        return _svg(axes)


def _axes(title: str, x: str, y: str = "") -> Axes:
    axes = Figure(figsize=(5.2, 3.3)).add_axes((0.11, 0.14, 0.86, 0.77))
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    lines = {str(line.get_label()): line for line in axes.lines if line.get_gid()}
    if lines:
        axes.legend(lines.values(), lines, frameon=False, fontsize=8)
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))  # type: ignore[union-attr]
    return svg.getvalue()


def _line(axes: Axes, x: object, y: object, label: str, **style: object) -> None:
    axes.plot(x, y, label=label[:40], gid=f"line{len(axes.lines)}", **style)  # type: ignore[arg-type]


def _precision_recall(own: Evidence, champion: Evidence | None) -> Axes:
    axes = _axes("Precision and recall at IoU 0.5" + (" (champion dotted)" if champion else ""), "Recall", "Precision")
    commonest = sorted(own.matches, key=lambda name: -own.matches[name].truths.sum())[:_MOST_CURVES]
    for index, name in enumerate(sorted(name for name in commonest if own.matches[name].truths.any())):
        for evidence in (own, champion) if champion and name in champion.matches else (own,):
            found, precision = curve(evidence.matches[name])
            recall = found / own.matches[name].truths.sum()
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            if evidence is own:
                _line(axes, recall, envelope, name, color=f"C{index}")
            else:
                axes.plot(recall, envelope, ":", color=f"C{index}")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return axes


def _trade_off(own: Evidence) -> Axes:
    axes = _axes("Escapes against overkill", "Score threshold", "Share of test parts, %")
    thresholds = np.linspace(0.001, 1, 200)
    defective = own.defective
    stopping = own.stopping_scores
    if defective.any():
        _line(axes, thresholds, 100 * share_below(stopping[defective], thresholds), "Escapes", color="C3")
    if not defective.all():
        _line(axes, thresholds, 100 - 100 * share_below(stopping[~defective], thresholds), "Overkill", color="C0")
    _line(axes, [own.card.threshold] * 2, [0, 100], "The stored threshold", color="grey", linestyle="--")
    return axes


def _scores(own: Evidence) -> Axes:
    axes = _axes("Scores of the test images", "Top score", "Images")
    edges = np.histogram_bin_edges([*own.top_score, own.card.threshold], 40)
    most = 1
    for label, among, colour in (("Good", ~own.defective, "C0"), ("Defective", own.defective, "C3")):
        if among.any():
            counts = np.histogram(own.top_score[among], edges)[0]
            most = max(most, counts.max())
            _line(axes, edges.repeat(2), [0, *counts.repeat(2), 0], label, color=colour)
    _line(axes, [own.card.threshold] * 2, [0, most], "The stored threshold", color="grey", linestyle="--")
    axes.locator_params("y", integer=True)
    return axes


def _review(points: Sequence[ReviewPoint]) -> Axes:
    axes = _axes("What review buys", "Parts reviewed, %", "Share of test parts, %")
    shares, escapes, overkill = 100 * np.array(points, float).T
    for label, rates, colour in (("Escapes", escapes, "C3"), ("Overkill", overkill, "C0")):
        if not np.isnan(rates).all():
            _line(axes, shares, rates, label, color=colour, marker=".")
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    return axes


def _by_epoch(title: str, curves: Sequence[tuple[str, History, str]]) -> Axes:
    axes = _axes(title, "Epoch")
    labels = list(dict.fromkeys(label for label, _, _ in curves))
    for label, history, key in curves:
        known = [epoch for epoch in history if key in epoch]
        _line(
            axes,
            [e["epoch"] for e in known],
            [e[key] for e in known],
            label,
            marker=".",
            color=f"C{labels.index(label)}",
        )
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    return axes
