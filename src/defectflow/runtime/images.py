"""Reading images: the one decoder behind validation, training, the gate and prediction."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from .encoded import ImageError as ImageError
from .encoded import Size
from .formats import decode, encoded_size
from .limits import MAX_IMAGE_BYTES, MAX_PIXELS

Pixels = NDArray[Any]
"""[height, width, 3] in RGB order, upright, with the file's own values as uint8, uint16 or float32."""

ImageSource = str | os.PathLike[str] | bytes | NDArray[Any]
ChannelOrder = Literal["rgb", "bgr"]
SizeCheck = Callable[[int, int], None]
"""Takes an upright image's width and height, and raises to refuse it."""

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".tif", ".tiff", ".bmp", ".dib", ".webp", ".avif", ".gif"}
    | {".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm"}
    | {".heic", ".heif", ".jxl"}  # photos that cannot be decoded, and must not be passed over in silence
)
_PIXEL_TYPES = (np.uint8, np.uint16, np.float32)
_HEIGHT_TYPES = (np.int16, np.int32, np.uint32)  # of 3D sensors. Arrays in NumPy's default types are more likely a slip
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})


def is_clutter(name: str) -> bool:
    """Tell whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES  # noqa: PTH122 (five times as fast as a Path)


def read_image(
    source: ImageSource, channels: ChannelOrder | None = None, check_size: SizeCheck | None = None
) -> Pixels:
    """Read a path, encoded bytes or an array, or raise ImageError. A colour array needs `channels` to name its order.

    `check_size` is called before any pixel is decoded, and once more if the header did not give the upright size.
    """
    if isinstance(source, np.ndarray):
        return _from_array(np.asarray(source), channels, check_size)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source), check_size)
    if isinstance(source, str | os.PathLike):
        return _from_bytes(read_bytes(Path(os.fsdecode(source))), check_size)
    given = "None" if source is None else type(source).__name__
    raise ImageError(f"there is no image: got {given} in place of a path, encoded bytes or an array")


def read_bytes(path: Path) -> bytes:
    try:
        length = path.stat().st_size
        data = path.read_bytes() if 0 < length <= MAX_IMAGE_BYTES else b""
    except OSError as error:
        raise ImageError(f"the file cannot be opened: {error.strerror}") from error
    except ValueError as error:
        raise ImageError(f"the file cannot be opened: {error}") from error
    _check_length(length)
    return data


def _check_length(length: int) -> None:
    if not length:
        raise ImageError("the file is empty")
    if length > MAX_IMAGE_BYTES:
        raise ImageError(f"the file is over the limit of {MAX_IMAGE_BYTES // 2**20:,} MiB")


def _admit(size: Size, check_size: SizeCheck | None) -> None:
    if min(size.width, size.height) <= 0 or size.pixels > MAX_PIXELS:
        raise ImageError(f"the image is empty or over the limit of {MAX_PIXELS:,} pixels")
    if check_size:
        check_size(size.width, size.height)


def _from_bytes(data: bytes, check_size: SizeCheck | None) -> Pixels:
    _check_length(len(data))
    announced = encoded_size(data)
    _admit(announced, check_size)
    image = decode(data)
    size = Size(image.shape[1], image.shape[0])
    if size != announced:
        _admit(size, check_size)
    return _as_pixel_type(image)


def _as_pixel_type(image: NDArray[Any]) -> NDArray[Any]:
    """Give signed and 32-bit values as floats, since OpenCV's filters take few other types."""
    return image if image.dtype in _PIXEL_TYPES else image.astype(np.float32)


def _from_array(array: NDArray[Any], channels: ChannelOrder | None, check_size: SizeCheck | None) -> Pixels:
    depth = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or depth not in (1, 3, 4):
        raise ImageError(f"an array must be [height, width] or [height, width, 1, 3 or 4], not {array.shape}")
    if array.dtype not in (*_PIXEL_TYPES, *_HEIGHT_TYPES):
        raise ImageError(f"an array must hold uint8, float32, or integers of 16 or 32 bits, not {array.dtype}")
    _admit(Size(array.shape[1], array.shape[0]), check_size)
    array = _as_pixel_type(array)
    if depth == 1:
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    if channels not in ("rgb", "bgr"):
        raise ImageError('a colour array needs channels="rgb" or channels="bgr"')
    return np.ascontiguousarray(array[..., :3] if channels == "rgb" else array[..., 2::-1])
