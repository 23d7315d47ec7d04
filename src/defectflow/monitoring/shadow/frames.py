"""The frames of a source that are an even sample of the line."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow.data.origin import origin_of
from defectflow.data.probe import Probe, probe_images
from defectflow.errors import InputError
from defectflow.recording.reader import Record, Search, is_record
from defectflow.runtime.survey import survey

_CHUNK = 2000  # frames that are decoded at a time


@dataclass(frozen=True, order=True)
class Frame:
    """One image file from the line."""

    time: float
    """When it was recorded, or else when its file was last changed."""
    name: str
    """The path in which `data.group_by` finds its part."""
    path: Path
    part_id: str | None = field(default=None, compare=False)
    is_sampled: bool = True
    """False for an image that a record kept only because of its verdict."""


def read_frames(source: Path) -> list[Frame]:
    """Return the images of a record or of any folder, oldest first."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder." if source.exists() else f"{source} does not exist.")
    source = source.resolve()
    if is_record(source):
        with Record(source) as record:
            kept = record.parts(Search(has_image=True))
            return sorted(Frame(p.time, p.file or "", p.image, p.part_id, p.is_sampled) for p in kept if p.image)
    paths = [path for path in survey(source).images if path.is_file()]
    folders = {folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)}
    if record_folder := next(filter(is_record, sorted(folders)), None):
        raise InputError(
            f"The images of the record {record_folder} are no even sample of the line, since it keeps every NG part. "
            "Give that record's own folder, which says which of them are."
        )
    # An image that was handed out for labelling was chosen by what a model made of it.
    paths = [path for path in paths if not origin_of(path.name)]
    return sorted(Frame(path.stat().st_mtime, path.relative_to(source).as_posix(), path) for path in paths)


def probed(frames: Sequence[Frame]) -> tuple[list[Probe], NDArray[np.uint8]]:
    """Return what decoding tells of one or more frames of a source, and their thumbnails."""
    root = Path(frames[0].path.anchor)
    return probe_images(root, [frame.path.relative_to(root).as_posix() for frame in frames])


def after_the_last_of(frames: list[Frame], digests: Collection[str], until: float) -> list[Frame]:
    """Return the frames that are newer than any, up to the time `until`, whose pixels have one of the `digests`.

    Where the hard images were taken out of a source to be trained on, what is left of it is easier than the line.
    """
    suspects = [frame for frame in reversed(frames) if digests and frame.time <= until]
    for start in range(0, len(suspects), _CHUNK):
        chunk = suspects[start : start + _CHUNK]
        for frame, probe in zip(chunk, probed(chunk)[0], strict=True):
            if probe.digest in digests:
                return [each for each in frames if each.time > frame.time]
    return frames
