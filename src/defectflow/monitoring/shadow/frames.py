"""The frames of a source that are an even sample of the line."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow.data.listing import require_folder
from defectflow.data.origin import origin_of
from defectflow.data.probe import Probe, probe_images
from defectflow.errors import InputError
from defectflow.monitoring.sources import kept_for, unevenness
from defectflow.recording.reader import Record, is_record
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
    station: str = ""


def read_frames(source: Path, model: str | None = None) -> list[Frame]:
    """Return the images of any folder, or those that a record has kept for the model of this name, oldest first."""
    require_folder(source)
    source = source.resolve()
    frames = _of_record(source, model) if is_record(source) else _of_folder(source)
    # An image that was handed out for labelling was chosen by what a model made of it.
    return sorted(frame for frame in frames if not origin_of(frame.name))


def _of_record(source: Path, model: str | None) -> list[Frame]:
    with Record(source) as record:
        return [
            Frame(part.time, part.file or "", part.image, part.part_id, part.is_sampled, (part.station or "").lower())
            for part in record.parts(kept_for(record, model))
            if part.image
        ]


def _of_folder(source: Path) -> list[Frame]:
    paths = [path for path in survey(source).images if path.is_file()]
    if cause := unevenness(source, paths):
        raise InputError(f"{source} is no even sample of the line. {cause} Give a record, or all parts of some time.")
    return [Frame(path.stat().st_mtime, path.relative_to(source).as_posix(), path) for path in paths]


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
