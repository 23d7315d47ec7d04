"""The pool: the images of a folder or a record among which `suggest` chooses."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path

from defectflow.data.listing import require_folder
from defectflow.data.origin import is_picked
from defectflow.errors import InputError
from defectflow.monitoring.sources import kept_for, unevenness
from defectflow.recording.reader import Record, is_record
from defectflow.runtime.survey import survey


@dataclass(frozen=True)
class Photo:
    """An image of the pool."""

    path: Path
    name: str
    """What the camera or the client called it."""
    is_typical: bool = True
    """Whether it is in the pool whatever a model said of it. A record keeps all rejects, and few other images."""


@dataclass(frozen=True)
class Pool:
    """The photos to look at, and how many more the source holds."""

    photos: list[Photo]
    beyond: int
    unevenness: str | None = None
    """Why none of a folder's photos is typical."""


def read_pool(source: Path, most: int, model: str | None = None) -> Pool:
    """Take up to `most` images: a random sample of a folder, or a record's newest for the model of this name."""
    require_folder(source)
    pool = _of_record(source, most, model) if is_record(source) else _of_folder(source, most)
    if not pool.photos:
        raise InputError(f"{source} holds no images.")
    return pool


def _of_record(folder: Path, most: int, model: str | None) -> Pool:
    with Record(folder) as record:
        kept = kept_for(record, model)
        newest = itertools.islice(record.parts(kept, newest_first=True), most)
        photos = [_photo(part.image, part.file or part.image.name, part.is_sampled) for part in newest if part.image]
        return Pool(photos, max(record.count(kept) - most, 0))


def _of_folder(folder: Path, most: int) -> Pool:
    files = survey(folder).images
    chosen = sorted(random.Random(0).sample(files, most)) if len(files) > most else files
    cause = unevenness(folder, files)
    return Pool([_photo(file, file.name, not cause) for file in chosen], len(files) - len(chosen), cause)


def _photo(path: Path, name: str, is_sampled: bool) -> Photo:
    """An earlier handout's hard image must not go out again as a random one, and so reach the test."""
    return Photo(path, name, is_sampled and not is_picked(name))
