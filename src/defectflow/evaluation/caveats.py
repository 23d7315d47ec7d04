"""What a reader of an audit must know before trusting its figures."""

from collections.abc import Collection

from defectflow.data.lot import COPY, Lot
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.lot_figures import MAX_FOLDERS
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.rates import CONFIDENCE
from defectflow.results.audit import AuditResult
from defectflow.results.figures import FIGURES

_NAMED = 5


def caveats(result: AuditResult, lot: Lot, evidence: Evidence, seen: int) -> list[str]:
    """List the caveats of a result, the gravest first. The model learned from `seen` of the counted images."""
    counts = result.counts
    notes = []
    if seen:
        rest = "Trust those of the other images." if result.unseen else "Audit it on new parts."
        notes.append(
            f"The model learned from {seen} of these {len(evidence)} images, or from copies, "
            f"which flatters the lot's figures. {rest}"
        )
    if not counts.defective:
        notes.append("The lot has no defective part, so escapes cannot be measured.")
    if not counts.good:
        notes.append("The lot has no good part, so overkill cannot be measured.")
    metrics = Metrics(evidence)
    rates = {"escapes": metrics.escapes, "overkill": metrics.overkill}
    by_part = [f"{title} {rate.by_group:.1%}" for title, rate in rates.items() if rate and rate.groups < rate.images]
    if by_part:
        notes.append(
            f"The {len(evidence)} images show {counts.parts} distinct parts, which the bounds rest on. "
            f"With each part counted once: {', '.join(by_part)}."
        )
    for folder in result.folders:
        for key in folder.stands_out:
            here, overall = (format(getattr(own.test, key), ".1%") for own in (folder, result))
            notes.append(f"{FIGURES[key].title} in {folder.folder}/: {here}, against {overall} in the whole lot.")
    if not result.folders and any("/" in each.file for each in lot.files):
        notes.append(f"The lot has more than {MAX_FOLDERS} subfolders, so they get no figures of their own.")
    if refused := counts.verdicts.get("ERROR"):
        notes.append(f"The model gave the verdict ERROR to {refused} of the images. On a good part, that is overkill.")
    if exceeds_review_share(evidence):
        notes.append(
            f"The model left {result.test.review_rate:.1%} of the images to a person, though its rules allow "
            f"{evidence.rules.review_share:.1%}. That flatters its escapes, overkill and accuracy."
        )
    if unlabelled := set(evidence.card.rules.required).difference(evidence.rules.required):
        notes.append(
            f"The model requires {_some(unlabelled)}, which is labelled nowhere in the lot. "
            "So no part counts as defective for lacking it."
        )
    if unknown := unknown_classes(evidence):
        notes.append(
            f"The model never learned {unknown}, which lowers mAP and accuracy. "
            "If it knows them by other names, give those with --set data.classes."
        )
    if assumed := sum(not (each.source or each.reason) for each in lot.files):
        notes.append(f"{assumed} images have no label, and were taken for good parts, as data.unlabelled asks.")
    if lost := [each for each in lot.findings if each.rule == "missing-image"]:
        notes.append(f"The labels name images that the lot lacks, so it may be incomplete. {lost[0]}")
    if unused := {reason: count for reason, count in result.left_out.items() if reason != COPY}:
        reasons = ", ".join(f"{count} {reason}" for reason, count in unused.items())
        notes.append(f"Not counted: {reasons}. The table of all parts names them.")
    return notes


def unknown_classes(evidence: Evidence) -> str:
    """Name the labelled defect classes that a model never learned, if any."""
    card = evidence.card
    if card.class_agnostic or not card.finds_classes:
        return ""
    return _some(set(evidence.touch_score).difference(card.classes))


def exceeds_review_share(evidence: Evidence) -> bool:
    """Tell whether a model leaves more parts to a person than the rules allow, beyond chance."""
    review = Metrics(evidence).review
    return review is not None and review.at_least(CONFIDENCE) > evidence.rules.review_share


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(sorted(names)[:_NAMED]) + more
