"""The report as one self-contained HTML page."""

import base64
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from defectflow.config.gate import GateParams
from defectflow.config.loading import flatten
from defectflow.config.schema import Params
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.gate import Decision
from defectflow.evaluation.metrics import AP75, Metrics
from defectflow.evaluation.predictions import ScoredModel
from defectflow.report.galleries import galleries
from defectflow.results.data import by_rule


@dataclass(frozen=True)
class Facts:
    params: Params
    dataset: Dataset
    examples: Sequence[Example]
    """The test images that both models were scored on."""
    decision: Decision
    version: int | None
    candidate: ScoredModel
    champion: ScoredModel | None
    champion_version: int | None
    test_uses: int
    lineage: Mapping[str, object]


class _Confusion(NamedTuple):
    """Images by true and by top detected class. "" is a good part, or the verdict OK; None is the verdict ERROR."""

    classes: list[str]
    called: list[str | None]
    counts: Counter[tuple[str | None, str | None]]


def template(name: str) -> Template:
    pages = Environment(loader=PackageLoader("defectflow.report"), autoescape=True, undefined=StrictUndefined)
    pages.filters.update(figure=_figure, base64=lambda data: base64.b64encode(data).decode())
    return pages.get_template(name)


def render(facts: Facts, plots: Mapping[str, bytes]) -> str:
    own = facts.candidate
    other = facts.champion
    models = {"Candidate": own, **({f"Champion (version {facts.champion_version})": other} if other else {})}
    gate = facts.params.gate
    defaults = GateParams()
    return template("report.html").render(
        **vars(facts),
        models=[(title, model.predictions, Metrics(model.evidence)) for title, model in models.items()],
        ap75=AP75,
        placeholders=[
            key for key in ("max_escape_rate", "max_overkill_rate") if getattr(gate, key) == getattr(defaults, key)
        ],
        confusion=_confusion(own.evidence),
        plots=plots,
        galleries=galleries(facts.examples, own.predictions, own.evidence, other.evidence if other else None),
        summary=facts.dataset.summary(),
        findings=by_rule(facts.dataset.findings),
        settings=flatten(facts.params),
    )


def _figure(value: float | None, style: str = ".3f") -> str:
    return "not measurable" if value is None else "not a number" if math.isnan(value) else format(value, style)


def _confusion(evidence: Evidence) -> _Confusion:
    rows = zip(evidence.top_class.tolist(), evidence.verdict.tolist(), strict=True)
    called = [{"NG": name, "OK": "", "ERROR": None}[verdict] for name, verdict in rows]
    pairs = [
        (name if name in truth else min(truth, default=""), name)
        for name, truth in zip(called, evidence.defects, strict=True)
    ]
    classes = [*sorted({name for pair in pairs for name in pair if name}), ""]
    return _Confusion(classes, [*classes, None] if None in called else [*classes], Counter(pairs))
