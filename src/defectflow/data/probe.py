"""What decoding tells of each image. The answers are cached by content, so an image is decoded once."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import loky
import numpy as np
import platformdirs
import xxhash
from numpy.typing import NDArray

from defectflow.data.splits.likeness import SIDE, thumbnail
from defectflow.runtime.batch import WORKERS
from defectflow.runtime.images import ImageError, read_bytes, read_image

_CACHE_FILE = "images-3.sqlite"  # a new name whenever Probe, the thumbnail or what the decoder accepts changes
_CHUNK = 128
_WORTH_PROCESSES = 1000  # images. Threads start sooner, but contend for the interpreter with the reading of labels


class Probe(NamedTuple):
    """What decoding told of one image file."""

    width: int = 0
    height: int = 0
    bits: int = 0
    digest: str = ""
    """Of the upright pixels, so a change of metadata or of lossless format keeps it."""
    thumbnail: bytes = bytes(SIDE * SIDE)
    colours: bytes = bytes(24)
    """Six float32 values: the mean of each channel, then the standard deviation of each."""
    damage: str | None = None


def probe_images(root: Path, files: Sequence[str]) -> tuple[list[Probe], NDArray[np.uint8]]:
    """Probe each file. The thumbnails are returned apart, as [n, SIDE, SIDE]."""
    thumbnails = np.empty((len(files), SIDE, SIDE), np.uint8)
    probes: list[Probe] = []
    chunks = [files[start : start + _CHUNK] for start in range(0, len(files), _CHUNK)]
    many = len(files) >= _WORTH_PROCESSES
    pool = loky.ProcessPoolExecutor(WORKERS, timeout=30) if many else ThreadPoolExecutor(WORKERS)
    with closing(_open_cache()) as cache, pool:
        for chunk in pool.map(partial(_probe_all, root), chunks):
            with suppress(sqlite3.Error), cache:
                new = [(key, *probe) for key, probe in chunk if key]
                cache.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?)", new)
            for _, probe in chunk:
                thumbnails[len(probes)].flat = np.frombuffer(probe.thumbnail, np.uint8)
                probes.append(probe._replace(thumbnail=b""))
    return probes, thumbnails


def _open_cache() -> sqlite3.Connection:
    """The cache only saves time: where it cannot be opened, an empty one stands in."""
    folder = Path(os.environ.get("DEFECTFLOW_CACHE") or platformdirs.user_cache_dir("defectflow"))
    schema = f"CREATE TABLE IF NOT EXISTS images (key PRIMARY KEY, {', '.join(Probe._fields)});"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / _CACHE_FILE, timeout=30)
        cache.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {schema}")
    except (OSError, sqlite3.Error):
        cache = sqlite3.connect(":memory:")
        cache.executescript(schema)
    return cache


def _probe_all(root: Path, files: Sequence[str]) -> list[tuple[str | None, Probe]]:
    with closing(_open_cache()) as cache:
        return [_probe(root / file, cache) for file in files]


def _probe(path: Path, cache: sqlite3.Connection) -> tuple[str | None, Probe]:
    """The probe, and its key if it is new to the cache."""
    try:
        data = read_bytes(path)
        key = hashlib.sha256(data).hexdigest()
        if known := cache.execute("SELECT * FROM images WHERE key = ?", [key]).fetchone():
            return None, Probe(*known[1:])
        image = read_image(data)
    except ImageError as error:
        return None, Probe(damage=str(error))
    height, width = image.shape[:2]
    digest = xxhash.xxh3_128_hexdigest(image.data, seed=width)[:24]
    sparse = image[:: height // SIDE + 1, :: width // SIDE + 1].astype(np.float32)
    colours = np.concatenate(cv2.meanStdDev(sparse), dtype=np.float32).tobytes()
    return key, Probe(width, height, 8 * image.itemsize, digest, thumbnail(image).tobytes(), colours)
