"""Reading images: the one decoder behind validation, training, the gate and prediction."""

import os
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from .limits import MAX_IMAGE_BYTES, MAX_PIXELS

Pixels = NDArray[Any]
"""[height, width, 3] in RGB order, upright, at the file's own bit depth."""

ImageSource = str | os.PathLike[str] | bytes | NDArray[Any]
ChannelOrder = Literal["rgb", "bgr"]
SizeCheck = Callable[[int, int], None]
"""Takes an upright image's width and height, and raises to refuse it."""

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})


class ImageError(ValueError):
    """An image cannot be read or judged. The message gives the cause."""


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def is_image(name: str) -> bool:
    return PurePath(name).suffix.lower() in IMAGE_SUFFIXES


def read_image(
    source: ImageSource, channels: ChannelOrder | None = None, check_size: SizeCheck | None = None
) -> Pixels:
    """Read a path, encoded bytes or an array. A colour array needs `channels` to name its order."""
    if isinstance(source, np.ndarray):
        image = _from_array(source, channels)
    else:
        image = _decode(source if isinstance(source, bytes) else read_bytes(Path(source)))
    if check_size:
        check_size(image.shape[1], image.shape[0])
    return image


def read_bytes(path: Path) -> bytes:
    try:
        _check_length(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"the file cannot be opened: {error.strerror}") from error


def _check_length(length: int) -> None:
    if not length:
        raise ImageError("the file is empty")
    if length > MAX_IMAGE_BYTES:
        raise ImageError(f"the file is over the limit of {MAX_IMAGE_BYTES // 2**20:,} MiB")


def _check_size(image: Pixels) -> Pixels:
    if not 0 < image.shape[0] * image.shape[1] <= MAX_PIXELS:
        raise ImageError(f"the image is empty or over the limit of {MAX_PIXELS:,} pixels")
    return image


def _decode(data: bytes) -> Pixels:
    _check_length(len(data))
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        raise ImageError(f"the image is damaged or over the limit of {MAX_PIXELS:,} pixels") from error
    if image is None:
        raise ImageError("the file is truncated, damaged or not an image")
    return _check_size(image)


def _from_array(array: NDArray[Any], channels: ChannelOrder | None) -> Pixels:
    depth = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or depth not in (1, 3, 4):
        raise ImageError(f"an array must be [height, width] or [height, width, 1, 3 or 4], not {array.shape}")
    if array.dtype not in (np.uint8, np.uint16, np.float32):
        raise ImageError(f"an array must hold uint8, uint16 or float32, not {array.dtype}")
    _check_size(array)
    if depth == 1:
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    if channels not in ("rgb", "bgr"):
        raise ImageError('a colour array needs channels="rgb" or channels="bgr"')
    return np.ascontiguousarray(array[..., :3] if channels == "rgb" else array[..., 2::-1])
