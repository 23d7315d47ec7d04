"""The table of all parts of a lot, for the page and for a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from defectflow.data.lot import Lot, LotFile
from defectflow.evaluation.audited import AuditedModel
from defectflow.evaluation.evidence import Evidence
from defectflow.report.galleries import deciding_score

# A spreadsheet that expects another separator starts a new cell after a semicolon or a tab, in spite of the quotes.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


class PartRow(NamedTuple):
    """One image file. A cell is empty where nothing is known."""

    file: str
    truth: str = ""
    """OK or NG, by the labels and the model's rules."""
    verdict: str = ""
    outcome: str = ""
    score: str = ""
    labelled: str = ""
    detected: str = ""
    """The class of the top defect, where the verdict is not OK."""
    part: str = ""
    """A number that near copies, and the images of one part, share."""
    learned: str = ""
    counted: str = "no"
    other_verdict: str = ""
    note: str = ""


def part_rows(lot: Lot, model: AuditedModel, evidence: Evidence, others: Mapping[str, str] | None) -> list[PartRow]:
    """Make a row for each image file of the lot. `others` has the other model's verdicts, by file."""
    rows = lot.rows()
    seen = model.has_seen(lot.examples)
    outcomes = np.select(
        [evidence.escaped, evidence.overkilled, evidence.reviewed, evidence.called("ERROR"), evidence.right],
        ["escape", "false alarm", "review", "refused", "right"],
        "wrong class",
    )

    def row_of(each: LotFile) -> PartRow:
        counted = each.twin or each.file
        inspection = model.inspections.get(counted)
        if each.file not in rows or inspection is None:
            verdict = inspection.verdict if inspection and each.reason != "unlabelled" else ""
            return PartRow(each.file, verdict=verdict, note=f"Left out: {each.reason}")
        row = rows[each.file]
        verdict = evidence.verdict[row]
        return PartRow(
            each.file,
            truth="NG" if evidence.defects[row] else "OK",
            verdict=verdict,
            outcome=outcomes[row],
            score=f"{deciding_score(evidence, row, inspection):.4f}",
            labelled=", ".join(sorted(lot.examples[row].defect_classes(lot.good_classes))),
            detected=evidence.top_class[row] if verdict in ("NG", "REVIEW") else "",
            part=str(evidence.group[row] + 1),
            learned="unknown" if model.learned is None else "yes" if seen[row] else "no",
            counted="no" if each.twin else "yes",
            other_verdict=(others or {}).get(counted, ""),
            note=f"A copy of {each.twin}" if each.twin else inspection.error or "",
        )

    return [row_of(each) for each in lot.files]


def as_csv(rows: Sequence[PartRow]) -> str:
    """Write the rows so that a spreadsheet reads them as UTF-8, and takes no cell for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(PartRow._fields)
    writer.writerows([_FORMULA.sub(r"\1'", cell) for cell in row] for row in rows)
    return "\ufeff" + text.getvalue()
