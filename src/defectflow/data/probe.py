"""What decoding tells of each image. The answers are cached by content, so an image is decoded once."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from defectflow.data.cache import code_digest, remembered
from defectflow.data.splits.likeness import SIDE, digest_of, thumbnail
from defectflow.runtime.images import ImageError, read_bytes, read_image
from defectflow.runtime.tiff import exif_orientation

_DECODER = ("images", "formats", "encoded", "containers", "jpeg", "rasters", "tiff", "unwritten", "limits")
_CODE = ("data/probe.py", "data/splits/likeness.py", *(f"runtime/{module}.py" for module in _DECODER))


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
    orientation: int = 1
    """By EXIF, from 1 for upright to 8."""


def probe_images(root: Path, files: Sequence[str]) -> tuple[list[Probe], NDArray[np.uint8]]:
    """Probe each file. The thumbnails are returned apart, as [n, SIDE, SIDE]."""
    kind = f"probe {code_digest(*_CODE)} {cv2.__version__}"
    probes = remembered(kind, root, files, _probe, by_name=False, keep=lambda probe: not probe.damage)
    thumbnails = np.empty((len(files), SIDE * SIDE), np.uint8)
    for row, probe in enumerate(probes):
        thumbnails[row] = np.frombuffer(probe.thumbnail, np.uint8)
        probes[row] = probe._replace(thumbnail=b"")
    return probes, thumbnails.reshape(-1, SIDE, SIDE)


def _probe(root: Path, file: str) -> Probe:
    try:
        data = read_bytes(root / file)
        image = read_image(data)
    except ImageError as error:
        return Probe(damage=str(error))
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        return Probe(damage="the image holds values that are not numbers; fill in a height map's gaps first")
    height, width = image.shape[:2]
    digest = digest_of(image)
    sparse = image[:: height // SIDE + 1, :: width // SIDE + 1].astype(np.float32)
    colours = np.concatenate(cv2.meanStdDev(sparse), dtype=np.float32).tobytes()
    return Probe(
        width, height, 8 * image.itemsize, digest, thumbnail(image).tobytes(), colours, None, _orientation(data)
    )


def _orientation(data: bytes) -> int:
    if data.startswith((b"II", b"MM")):  # a TIFF file has the structure of an EXIF block
        return exif_orientation(data) or 1
    try:
        with Image.open(io.BytesIO(data)) as image:
            return exif_orientation(image.info.get("exif", b"")) or 1
    except (OSError, ValueError, Image.DecompressionBombError):
        return 1
