"""The pages' templates, in which every value is escaped."""

import base64
import math

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from defectflow.results.figures import figure_named

_KINDS = {
    "detector": "a detector, which learned from boxes",
    "good-parts": "a good-parts model, which learned what is normal and marks what is not",
    "ok-ng": "an OK/NG model, which learned from verdicts without boxes",
}


def template(name: str) -> Template:
    """Load a template of this package."""
    pages = Environment(loader=PackageLoader("defectflow.report"), autoescape=True, undefined=StrictUndefined)
    pages.filters.update(figure=_figure, named=figure_named, base64=lambda data: base64.b64encode(data).decode())
    pages.globals.update(kinds=_KINDS)
    return pages.get_template(name)


def _figure(value: float | None, style: str = ".3f") -> str:
    return "not measurable" if value is None else "not a number" if math.isnan(value) else format(value, style)
