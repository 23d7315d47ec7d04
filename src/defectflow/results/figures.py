"""How each headline figure is shown to people."""

from typing import NamedTuple


class Figure(NamedTuple):
    """A figure's title and number format."""

    title: str
    style: str
    higher_is_better: bool


FIGURES = {
    "map50": Figure("mAP50", ".3f", True),
    "map50_95": Figure("mAP50-95", ".3f", True),
    "auroc": Figure("AUROC", ".3f", True),
    "accuracy": Figure("Accuracy", ".1%", True),
    "escape_rate": Figure("Escapes", ".1%", False),
    "overkill_rate": Figure("Overkill", ".1%", False),
    "review_rate": Figure("Review", ".1%", False),
}


def figure_named(key: str) -> Figure:
    """Return how to show a headline figure, or the AP of one class, whose key is "ap50 CLASS"."""
    return FIGURES.get(key) or Figure(key.replace("ap50", "AP50", 1), ".3f", True)
