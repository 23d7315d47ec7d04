"""The rules on files that gave no label: none may leave a photo to be taken for a good part."""

from defectflow.config.data import DataParams
from defectflow.data.tables import Tables
from defectflow.results.data import Finding


def report_unread(tables: Tables, params: DataParams) -> None:
    """Name each file that was not understood. It is an error if a photo is left without a label, and not skipped."""
    images = tables.images
    unread = tables.unread
    is_unlabelled = images.source.isna() & images.damage.isna()
    doubted = images.file[images.file.isin(unread.doubts)]
    unusable = {}
    for row, file, has_no_label in zip(doubted.index, doubted, is_unlabelled[doubted.index], strict=True):
        notes = [entry for entry in unread.doubts[file] if not entry.pending]
        if not has_no_label:
            tables.findings += [_warning(note.source, note.fault) for note in notes]
        elif notes or params.unlabelled == "good":
            unusable[row] = (notes or unread.doubts[file])[0]
        is_unlabelled[row] = has_no_label and not notes
    images.loc[list(unusable), "source"] = [entry.source for entry in unusable.values()]
    images.loc[list(unusable), "fault"] = [entry.fault for entry in unusable.values()]

    if not is_unlabelled.any() or params.unlabelled == "skip":
        tables.findings += [_warning(file, cause) for file, cause in unread.files.items()]
        return
    outcome = (
        f"It may label {images.file[is_unlabelled].iloc[0]}, which has no label. "
        "Mend or remove it, or choose other labels with data.annotations."
    )
    for file, cause in unread.files.items():
        tables.findings.append(Finding("unreadable-annotations", "error", file, f"Not understood: {cause}. {outcome}"))


def advice_on_unlabelled(tables: Tables) -> str:
    """Say what to do about photos without a label. To call them good is no advice where a file may say otherwise."""
    for file in tables.unread.files:
        return f"Its label may be in {file}, which was not understood."
    for entry in (entry for own in tables.unread.doubts.values() for entry in own if entry.pending):
        return f"In {entry.source}, {entry.fault}. Mend or finish the labels, or set data.unlabelled to skip."
    return "Set data.unlabelled to good if such images show good parts, or to skip."


def _warning(file: str, cause: str | None) -> Finding:
    return Finding("unknown-file", "warning", file, f"Not understood: {cause}.")
