"""What decoding tells of each image. The answers are cached by content, so an image is decoded once."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import platformdirs
from numpy.typing import NDArray

from defectflow.data.likeness import SIDE, thumbnail
from defectflow.runtime.batch import WORKERS
from defectflow.runtime.images import ImageError, read_bytes, read_image

_CACHE_FILE = "images-1.sqlite"  # a new name whenever Probe or the thumbnail changes
_CHUNK = 32


class Probe(NamedTuple):
    width: int = 0
    height: int = 0
    bits: int = 0
    digest: str = ""
    """Of the upright pixels, so a change of metadata or of lossless format keeps it."""
    thumbnail: bytes = bytes(SIDE * SIDE)
    damage: str | None = None


def probe_images(root: Path, files: Sequence[str]) -> tuple[pd.DataFrame, NDArray[np.uint8]]:
    """A row of `Probe` fields for each file, and the thumbnails [n, SIDE, SIDE]."""
    thumbnails = np.empty((len(files), SIDE, SIDE), np.uint8)
    probes: list[Probe] = []
    chunks = [[root / file for file in files[start : start + _CHUNK]] for start in range(0, len(files), _CHUNK)]
    with closing(_open_cache()) as cache, ThreadPoolExecutor(WORKERS) as pool:
        for chunk in pool.map(_probe_all, chunks):
            with suppress(sqlite3.Error), cache:
                new = [(key, *probe) for key, probe in chunk if key]
                cache.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?)", new)
            for _, probe in chunk:
                thumbnails[len(probes)].flat = np.frombuffer(probe.thumbnail, np.uint8)
                probes.append(probe._replace(thumbnail=b""))
    return pd.DataFrame(probes).drop(columns="thumbnail").assign(file=files), thumbnails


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


def _probe_all(paths: list[Path]) -> list[tuple[str | None, Probe]]:
    with closing(_open_cache()) as cache:
        return [_probe(path, cache) for path in paths]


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
    digest = hashlib.sha256(f"{width} {height}".encode())
    digest.update(image.data)
    return key, Probe(width, height, 8 * image.itemsize, digest.hexdigest()[:24], thumbnail(image).tobytes())
