"""What each image was called, against what it is."""

from collections import Counter
from typing import NamedTuple

from defectflow.evaluation.evidence import Evidence


class Heading(NamedTuple):
    """A row or column: a defect class, or with no `name`, a verdict."""

    verdict: str
    name: str = ""


class Confusion(NamedTuple):
    """Images by true and by top detected class."""

    truths: list[Heading]
    called: list[Heading]
    counts: Counter[tuple[Heading, Heading]]
    right: set[tuple[Heading, Heading]]
    """The cells whose images count as judged right."""


def confusion(evidence: Evidence) -> Confusion:
    """Count the images of each true class by what they were called."""
    pairs = []
    for verdict, name, defects in zip(evidence.verdict, evidence.top_class, evidence.defects, strict=True):
        truth = Heading("NG", str(name if name in defects else min(defects))) if defects else Heading("OK")
        named = verdict == "NG" and evidence.card.finds_classes
        pairs.append((truth, Heading(str(verdict), str(name) if named else "")))
    truths = sorted({truth for truth, _ in pairs})
    columns = {called for _, called in pairs} | {Heading("OK")}
    columns |= set(truths) if evidence.card.finds_classes else {Heading("NG")}
    called = sorted(columns, key=lambda heading: (heading.verdict == "ERROR", heading))
    right = {pair for pair, is_right in zip(pairs, evidence.right, strict=True) if is_right}
    return Confusion(truths, called, Counter(pairs), right)
