"""The report of a run, as one self-contained HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from defectflow.config.gate import GateParams
from defectflow.config.loading import flatten
from defectflow.config.schema import Params
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.evaluation.gate import Decision
from defectflow.evaluation.metrics import AP75, Metrics
from defectflow.evaluation.predictions import ScoredModel
from defectflow.evaluation.review import ReviewPoint
from defectflow.report.confusion import confusion
from defectflow.report.galleries import Galleries
from defectflow.report.pictures import Painter
from defectflow.report.specification import specification
from defectflow.report.templating import template
from defectflow.results.data import by_rule
from defectflow.results.run import Remedy, TrainingSummary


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
    folder: Path
    """The candidate's model folder."""
    review: Sequence[ReviewPoint] = ()
    training: TrainingSummary | None = None
    remedies: Sequence[Remedy] = ()


def render(facts: Facts, plots: Mapping[str, bytes]) -> str:
    """Render the page. `plots` has the SVG plots that apply to this model, by name."""
    own = facts.candidate
    other = facts.champion
    models = {"Candidate": own, **({f"Champion (version {facts.champion_version})": other} if other else {})}
    gate = facts.params.gate
    defaults = GateParams()
    painter = Painter(own.card, facts.folder)
    return template("report.html").render(
        **vars(facts),
        models=[(title, model.predictions, Metrics(model.evidence)) for title, model in models.items()],
        ap75=AP75,
        placeholders=[
            key for key in ("max_escape_rate", "max_overkill_rate") if getattr(gate, key) == getattr(defaults, key)
        ],
        confusion=confusion(own.evidence),
        plots=plots,
        rules=specification(facts.examples, own, painter),
        galleries=Galleries(facts.examples, own, painter).of_run(other.evidence if other else None),
        summary=facts.dataset.summary(),
        findings=by_rule(facts.dataset.findings),
        settings=flatten(facts.params),
    )
