"""What `suggest` and `shadow` must know of a source: which of its images show this product, and as the line does."""

import os
from collections.abc import Sequence
from pathlib import Path

from defectflow.data.verdicts import verdict_named
from defectflow.recording.reader import Record, Search, is_record


def kept_for(record: Record, model: str | None) -> Search:
    """Return the search for a record's images. If the model of this name is among several, only its own count."""
    return Search(has_image=True, model=model if any(each.name == model for each in record.models()) else None)


def unevenness(source: Path, images: Sequence[Path]) -> str | None:
    """Say why the images of a source that is no record are plainly no even sample of the line, if they are not."""
    parents = {image.parent for image in images}
    holders = {folder for parent in parents for folder in (parent.resolve(), *parent.resolve().parents)}
    if record := next(filter(is_record, sorted(holders)), None):
        return f"The record {record} keeps every NG part, and only its own folder says which images are a sample."
    below = Path(os.path.commonpath(parents or [source])).parts[len(source.parts) :]
    if name := next(filter(verdict_named, (source.resolve().name, *below)), None):
        return f"All the images lie in a folder named {name}, so they have been sorted by their verdicts."
    return None
