"""The image formats, known by their first bytes. Each gives its size without decoding, and refuses a partial file."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import containers, jpeg, rasters, tiff
from .encoded import ImageError, Size, damaged, decode_with_opencv, no_decoder, several_pictures

SIGNATURE_BYTES = 64
"""How much of a file tells its format."""
SUFFIX_BY_START = {b"\xff\xd8": ".jpg", b"\x89P": ".png", b"BM": ".bmp", b"II": ".tif", b"MM": ".tif", b"RI": ".webp"}
"""For naming a file of a common format that came without a suffix, by its first two bytes."""
_MOST_MARKS = 8  # places that are tried as the start of a second file


class _Format(NamedTuple):
    signature: bytes
    size: Callable[[bytes], Size]
    decode: Callable[[bytes], NDArray[np.generic]]
    mark_at: int | None = 0
    """Where the four bytes are by which a second such file is sought. None if `size` sees to that itself."""


_FORMATS = (
    _Format(rb"\xff\xd8\xff", jpeg.size, jpeg.decode, None),
    _Format(rb"\x89PNG\r\n\x1a\n", containers.png_size, decode_with_opencv),
    _Format(rb"II[*+]\0|MM\0[*+]", tiff.size, tiff.decode),
    _Format(rb"BM.{13}\0\0\0|P[1-7Ff]\s+[\d#A-Z]|\x59\xa6\x6a\x95|#\?(RADIANCE|RGBE)", rasters.size, rasters.decode),
    _Format(rb"RIFF....WEBP", containers.webp_size, containers.decode_webp, 8),
    _Format(rb"GIF8[79]a", containers.gif_size, decode_with_opencv),
    _Format(rb"....ftyp(....){0,12}avi[fs]", containers.avif_size, containers.decode_avif, 4),
    _Format(rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", containers.jpeg_2000_size, decode_with_opencv, None),
)
_WITHOUT_DECODER = {
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Photoshop": rb"8BPS\0",
}


def has_image_signature(start: bytes) -> bool:
    """Tell whether a file begins like an image, even one that cannot be decoded."""
    signatures = [format.signature for format in _FORMATS] + list(_WITHOUT_DECODER.values())
    return any(re.match(signature, start, re.DOTALL) for signature in signatures)


def encoded_size(data: bytes) -> Size:
    """Read the upright size from a file's header, or raise ImageError."""
    with _malformed_as_damage():
        format = _format_of(data)
        size = format.size(data)
    if _is_followed_by_another(data, format, size):
        raise several_pictures("pictures")
    return size


def decode(data: bytes) -> NDArray[np.generic]:
    """Decode a file whose `encoded_size` was accepted, or raise ImageError."""
    with _malformed_as_damage():
        return _format_of(data).decode(data)


def _is_followed_by_another(data: bytes, format: _Format, size: Size) -> bool:
    """Whether a second file with a picture of the same size was appended, as by a camera that writes a stream."""
    if format.mark_at is None:
        return False
    mark = data[format.mark_at : format.mark_at + 4]
    at = format.mark_at
    for _ in range(_MOST_MARKS):
        at = data.find(mark, at + 4)
        if at < 0:
            break
        rest = data[at - format.mark_at :]
        with suppress(ImageError), _malformed_as_damage():
            if _format_of(rest) is format and format.size(rest) == size:
                return True
    return False


def _format_of(data: bytes) -> _Format:
    start = data[:SIGNATURE_BYTES]
    for format in _FORMATS:
        if re.match(format.signature, start, re.DOTALL):
            return format
    for name, signature in _WITHOUT_DECODER.items():
        if re.match(signature, start, re.DOTALL):
            raise no_decoder(name)
    raise ImageError("the file is truncated, damaged or not an image in a format that can be decoded")


@contextmanager
def _malformed_as_damage() -> Iterator[None]:
    """The readers follow a file's own offsets and lengths. This is what they raise when those lead nowhere."""
    try:
        yield
    except ImageError:
        raise
    except (struct.error, LookupError, ValueError, OverflowError) as error:
        raise damaged("its structure is broken") from error
    except MemoryError as error:
        raise ImageError("there is not enough memory to decode the image") from error
