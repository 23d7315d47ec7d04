"""The formats that are made of chunks, blocks or boxes: PNG, WebP, GIF, AVIF and JPEG 2000."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .encoded import ImageError, Size, damaged, decode_with_opencv, half_written, several_pictures
from .tiff import exif_orientation

_ZERO_TAIL = bytes(32)
_ZERO_RUN = bytes(256)
_CODESTREAM = b"\xff\x4f\xff\x51"
_CODESTREAM_END = b"\xff\xd9"


class _Chunk(NamedTuple):
    name: bytes
    start: int
    end: int
    """The offsets of its content."""


def png_size(data: bytes) -> Size:
    """Return the upright size of a still PNG. The decoder itself checks the file's checksums."""
    orientation = 1
    frames = 0
    for chunk in _png_chunks(data):
        if chunk.name == b"eXIf":
            orientation = exif_orientation(data[chunk.start : chunk.end])
        elif chunk.name == b"fdAT":  # a frame other than the default picture
            frames += 1
    if frames:
        raise several_pictures("frames")
    return Size(*struct.unpack_from(">II", data, 16)).upright(orientation)


def _png_chunks(data: bytes) -> Iterator[_Chunk]:
    at = 8
    while at + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"IEND" or not name.isalpha():
            return
        yield _Chunk(name, at + 8, at + 8 + length)
        at += length + 12


def webp_size(data: bytes) -> Size:
    """Return the upright size of a still WebP."""
    chunks = list(_webp_chunks(data))
    if sum(chunk.name == b"ANMF" for chunk in chunks) > 1:
        raise several_pictures("frames")
    first = chunks[0]
    if first.name == b"VP8X":
        size = Size(int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1)
    elif first.name == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        size = Size(bits % 2**14 + 1, (bits >> 14) % 2**14 + 1)
    else:
        width, height = struct.unpack_from("<HH", data, 26)
        size = Size(width % 2**14, height % 2**14)
    exif = next((data[chunk.start : chunk.end] for chunk in chunks if chunk.name == b"EXIF"), b"")
    return size.upright(exif_orientation(exif))


def decode_webp(data: bytes) -> NDArray[np.generic]:
    """Decode a whole WebP. A plain region is coded as zeros too, but then the decoder needs every one of them."""
    for chunk in _webp_chunks(data):
        if chunk.name in (b"VP8 ", b"VP8L", b"ANMF") and data.endswith(_ZERO_TAIL, chunk.start, chunk.end):
            if chunk.name == b"ANMF":
                raise half_written()
            shorter = data[chunk.start : chunk.end - len(_ZERO_TAIL) // 2 - (chunk.end - chunk.start) % 2]
            header = struct.pack("<4sI4s4sI", b"RIFF", len(shorter) + 12, b"WEBP", chunk.name, len(shorter))
            if _decodes(header + shorter):
                raise half_written()
    return decode_with_opencv(data)


def _webp_chunks(data: bytes) -> Iterator[_Chunk]:
    at = 12
    end = min(len(data), 8 + int.from_bytes(data[4:8], "little"))
    while at + 8 <= end:
        name, length = struct.unpack_from("<4sI", data, at)
        if not any(name):
            raise half_written()
        yield _Chunk(name, at + 8, at + 8 + length)
        at += 8 + length + length % 2


def _decodes(data: bytes) -> bool:
    try:
        decode_with_opencv(data)
    except ImageError:
        return False
    return True


def gif_size(data: bytes) -> Size:
    """Return the size of a still GIF whose blocks lead to its trailer."""
    pictures = 0
    at = 13 + _gif_palette_bytes(data[10])
    while not data.startswith(b";", at):
        if data.startswith(b",", at):
            pictures += 1
            at += 11 + _gif_palette_bytes(data[at + 9])
        elif data.startswith(b"!", at):
            at += 2
        else:
            raise damaged("it has no trailer")
        if pictures > 1:
            raise several_pictures("frames")
        while data[at]:
            at += data[at] + 1
        at += 1
    return Size(*struct.unpack_from("<HH", data, 6))


def _gif_palette_bytes(flags: int) -> int:
    return 3 << (flags % 8 + 1) if flags & 0x80 else 0


def avif_size(data: bytes) -> Size:
    """Return the upright size of a still AVIF."""
    if any(box.name == b"moov" for box in _boxes(data, 0, len(data))):
        raise several_pictures("frames")
    meta = _box(data, b"meta", 0, len(data))
    properties = _box(data, b"iprp", meta.start + 4, meta.end)
    listed = _box(data, b"ipco", properties.start, properties.end)
    extents = [box for box in _boxes(data, listed.start, listed.end) if box.name == b"ispe"]
    sizes = [Size(*struct.unpack_from(">II", data, box.start + 4)) for box in extents]
    return max(sizes, key=lambda size: size.pixels)  # the others are tiles and thumbnails


def decode_avif(data: bytes) -> NDArray[np.generic]:
    """Decode a whole AVIF. Its coded data always ends with a bit that is set."""
    if any(box.name == b"mdat" and data.endswith(_ZERO_TAIL, box.start, box.end) for box in _boxes(data, 0, len(data))):
        raise half_written()
    # Asked for RGB, OpenCV swaps red and blue in a file with transparency.
    return np.ascontiguousarray(decode_with_opencv(data, cv2.IMREAD_COLOR_BGR)[..., ::-1])


def jpeg_2000_size(data: bytes) -> Size:
    """Return the size of a JPEG 2000 file, or of a bare codestream, that has its end marker."""
    if data.startswith(_CODESTREAM):
        streams = [_Chunk(b"jp2c", 0, len(data))]
    else:
        streams = [box for box in _boxes(data, 0, len(data)) if box.name == b"jp2c"]
    if len(streams) > 1:
        raise several_pictures("pictures")
    stream = streams[0]
    coded = data[stream.start : stream.end].rstrip(b"\0")
    if not coded.endswith(_CODESTREAM_END):
        raise damaged("it has no end marker")
    if _ZERO_RUN in coded:  # its arithmetic coder writes none, even for a plain region
        raise half_written()
    right, bottom, left, top = struct.unpack_from(">4I", data, stream.start + 8)
    return Size(right - left, bottom - top)


def _boxes(data: bytes, at: int, end: int) -> Iterator[_Chunk]:
    while at + 8 <= end:
        length, name = struct.unpack_from(">I4s", data, at)
        start = at + 8
        if length == 1:
            length = struct.unpack_from(">Q", data, start)[0]
            start += 8
        at = max(start, at + length) if length else end
        yield _Chunk(name, start, at)


def _box(data: bytes, name: bytes, start: int, end: int) -> _Chunk:
    for box in _boxes(data, start, end):
        if box.name == name:
            return box
    raise damaged("its header is incomplete")
