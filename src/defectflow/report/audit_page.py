"""The audit of a model on a lot, as one self-contained HTML page."""

import time
from collections.abc import Sequence
from pathlib import Path

from defectflow import __version__
from defectflow.data.lot import COPY, Lot
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import ScoredModel
from defectflow.report.confusion import confusion
from defectflow.report.galleries import Galleries
from defectflow.report.parts_table import PartRow
from defectflow.report.pictures import Painter
from defectflow.report.specification import specification
from defectflow.report.templating import template
from defectflow.results.audit import AuditResult
from defectflow.results.data import by_rule


def render(
    result: AuditResult, lot: Lot, model: ScoredModel, painter: Painter, parts: Sequence[PartRow], table: str
) -> str:
    """Render the page. It names folders without their paths, since it may leave the plant. `table` is CSV text."""
    return template("audit.html").render(
        result=result,
        card=model.card,
        metrics=Metrics(model.evidence),
        model_name=model.card.lineage.get("name") or Path(result.model).resolve().name,
        other_name=result.against and Path(result.against.other).resolve().name,
        lot_name=lot.root.resolve().name + (f" ({lot.split} split)" if lot.split else ""),
        copies=result.left_out.get(COPY, 0),
        made=f"{time.strftime('%Y-%m-%d %H:%M %Z')}, by Defectflow {__version__}",
        confusion=confusion(model.evidence),
        rules=specification(lot.examples, model, painter),
        galleries=Galleries(lot.examples, model, painter).of_lot(),
        findings=by_rule(result.findings),
        parts=parts,
        table=table.encode(),
        table_name=Path(result.table).name,
    )
