"""The pool: the images of a folder or a record among which `suggest` chooses."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path

from defectflow.errors import InputError
from defectflow.recording.reader import Record, Search, is_record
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


def read_pool(source: Path, most: int) -> Pool:
    """Take up to `most` images: the newest of a record, or a random sample of a folder."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder." if source.exists() else f"{source} does not exist.")
    pool = _of_record(source, most) if is_record(source) else _of_folder(source, most)
    if not pool.photos:
        raise InputError(f"{source} holds no images.")
    return pool


def _of_record(folder: Path, most: int) -> Pool:
    kept = Search(has_image=True)
    with Record(folder) as record:
        newest = itertools.islice(record.parts(kept, newest_first=True), most)
        photos = [Photo(part.image, part.file or part.image.name, part.is_sampled) for part in newest if part.image]
        return Pool(photos, max(record.count(kept) - most, 0))


def _of_folder(folder: Path, most: int) -> Pool:
    files = survey(folder).images
    chosen = sorted(random.Random(0).sample(files, most)) if len(files) > most else files
    return Pool([Photo(file, file.name) for file in chosen], len(files) - len(chosen))
