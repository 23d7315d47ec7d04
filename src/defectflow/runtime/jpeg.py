"""JPEG files. The format has no checksum, so damage shows only as data that does not fit the picture.

OpenCV hides libjpeg's warnings about that. simplejpeg wraps the same library, and raises them.
"""

import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from .encoded import ImageError, Size, damaged, decode_with_opencv, half_written, no_decoder, several_pictures
from .tiff import exif_orientation

_START = b"\xff\xd8"
_END = b"\xff\xd9"
_HUFFMAN_TABLES = 0xC4
_SCAN = 0xDA
_EXIF = 0xE1
_METADATA = frozenset({*range(0xE0, 0xF0), 0xFE})
_FRAMES = frozenset(range(0xC0, 0xD0)) - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = frozenset({0xC0, 0xC1})
_LOSSLESS_FRAME = 0xC3
_PROGRESSIVE_FRAMES = frozenset({0xC2, 0xCA})

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_NEXT_PICTURE = re.compile(rb"[\x00\xff]{0,65536}?(?=\xff\xd8\xff)")
_GAIN_MAP = re.compile(rb"hdrgm|HDRGainMap|iso:ts:21496")
_SPARE_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MAX_SPARE_BYTES = 8  # that webcams leave before a marker
_ZERO_RUN = bytes(64)


class _Segment(NamedTuple):
    marker: int
    body: bytes
    end: int
    """The offset after its body. A scan's coded data begins there."""


def size(data: bytes) -> Size:
    """Return the upright size that the header gives."""
    header = list(itertools.takewhile(lambda segment: segment.marker != _SCAN, _segments(data)))
    return _stored_size(header).upright(_orientation(header))


def decode(data: bytes) -> NDArray[np.generic]:
    """Decode a whole file, to the same pixels as OpenCV does."""
    segments = list(_segments(data))
    _check_alone(data, segments)
    _check_scans(segments)
    _check_no_zero_run(data, segments)
    frame = _frame(segments)
    if _orientation(segments) == 1 and frame.body[5] in (1, 3):  # the two libraries convert CMYK differently
        with suppress(ValueError, KeyError):
            image: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, strict=True)
            return image
    try:
        _check_coded_data(_without_quirks(data, segments))
        return decode_with_opencv(data)
    except ImageError as error:
        if frame.marker == _LOSSLESS_FRAME or frame.body[0] == 12:
            raise no_decoder("lossless and 12-bit JPEG") from error
        raise


def _segments(data: bytes, start: int = 0) -> Iterator[_Segment]:
    """The segments of the picture at `start`, up to its end marker. A thumbnail lies within one of them."""
    at = start + len(_START)
    while True:
        found = _MARKER.search(data, at)
        if not found or found[0] == _START:
            raise damaged("it has no end marker")
        if found[0] == _END:
            yield _Segment(_END[1], b"", found.end())
            return
        at = found.end() + max(2, int.from_bytes(data[found.end() : found.end() + 2]))
        yield _Segment(found[0][1], data[found.end() + 2 : at], at)


def _frame(segments: list[_Segment]) -> _Segment:
    for segment in segments:
        if segment.marker in _FRAMES:
            return segment
    raise damaged("its header is incomplete")


def _stored_size(segments: list[_Segment]) -> Size:
    height, width = struct.unpack_from(">HH", _frame(segments).body, 1)
    return Size(width, height)


def _orientation(segments: list[_Segment]) -> int:
    for segment in segments:
        if segment.marker == _EXIF and segment.body.startswith(b"Exif"):
            return exif_orientation(segment.body[6:])
    return 1


def _coded_data(data: bytes, scan: _Segment) -> bytes:
    following = _MARKER.search(data, scan.end)
    return data[scan.end : following.start() if following else None]


def _check_alone(data: bytes, segments: list[_Segment]) -> None:
    """Refuse a second picture after the first, as in a stereo pair or a video. A preview or a gain map is none."""
    found = _NEXT_PICTURE.match(data, segments[-1].end)
    while found:
        other = list(_segments(data, found.end()))
        is_smaller = _stored_size(other).pixels < _stored_size(segments).pixels
        if not is_smaller and not any(_GAIN_MAP.search(segment.body) for segment in other):
            raise several_pictures("pictures")
        found = _NEXT_PICTURE.match(data, other[-1].end)


def _check_scans(segments: list[_Segment]) -> None:
    """Refuse a file that lacks whole scans. The decoder gives a coarser picture for it, without a warning."""
    frame = _frame(segments)
    owed = dict.fromkeys(frame.body[6::3], 2**64 - 1)  # a bit for each coefficient of each component
    for scan in (segment.body for segment in segments if segment.marker == _SCAN):
        first, last, approximation = scan[-3:] if frame.marker in _PROGRESSIVE_FRAMES else (0, 63, 0)
        if not approximation & 0xF:
            for component in owed.keys() & scan[1:-3:2]:
                owed[component] &= ~(2 ** (last + 1) - 2**first)
    if any(owed.values()):
        raise damaged("some of its scans are missing")


def _check_no_zero_run(data: bytes, segments: list[_Segment]) -> None:
    """Refuse a block of zeros inside the coded data, after which the decoder may fall back into step."""
    scan = next(segment for segment in segments if segment.marker == _SCAN)
    if data.find(_ZERO_RUN, scan.end, segments[-1].end) < 0 or _frame(segments).marker not in _SEQUENTIAL_FRAMES:
        return
    if _ZERO_RUN in _coded_data(data, scan).rstrip(b"\0\xff") and not _zeros_are_plain_blocks(segments):
        raise half_written()


def _zeros_are_plain_blocks(segments: list[_Segment]) -> bool:
    """Whether the file's own tables give the code of all zeros to "end of block", as a plain picture's do."""
    for tables in (segment.body for segment in segments if segment.marker == _HUFFMAN_TABLES):
        while tables:
            if tables[0] == 0x10:  # the first table for AC coefficients
                return tables[17] == 0
            tables = tables[17 + sum(tables[1:17]) :]
    return False


def _without_quirks(data: bytes, segments: list[_Segment]) -> bytes:
    """The picture without what draws a warning but harms nothing: odd metadata, stray bytes, unused fields, padding."""
    pieces = [_START]
    is_sequential = _frame(segments).marker in _SEQUENTIAL_FRAMES
    for segment in segments[:-1]:
        if segment.marker in _METADATA:
            continue
        body = segment.body[:-3] + b"\x00\x3f\x00" if segment.marker == _SCAN and is_sequential else segment.body
        pieces.append(struct.pack(">BBH", 0xFF, segment.marker, len(body) + 2) + body)
        if segment.marker == _SCAN:
            pieces.append(_coded_data(data, segment))
    return b"".join(pieces)


def _check_coded_data(picture: bytes) -> None:
    """Refuse a picture, given without its end marker, whose data runs out early or goes on past the last pixel."""
    warning = _first_warning(picture + _END)
    if not _is_harmless(warning) and warning.endswith("0xd9"):
        unpadded = picture.rstrip(b"\xff")
        unpadded = unpadded.rstrip(unpadded[-1:])
        warning = _first_warning(picture[: len(unpadded) + _MAX_SPARE_BYTES // 2] + _END)
    if not _is_harmless(warning):
        raise damaged(warning.removeprefix("Corrupt JPEG data: "))
    is_last_word = warning.endswith("0xd9") and b"\xff\xdd\x00\x04" not in picture  # no restart marker was due
    if warning and not is_last_word:
        _check_without_warnings(picture)


def _first_warning(picture: bytes) -> str:
    try:
        simplejpeg.decode_jpeg(picture, min_height=1, min_width=1, strict=True)  # an eighth of the size is enough
    except (ValueError, KeyError) as error:
        return str(error)
    return ""


def _is_harmless(warning: str) -> bool:
    """Whether it is about a few spare bytes, or about a rare kind of JPEG and not about this one's data."""
    if spare := _SPARE_BYTES.search(warning):
        return int(spare[1]) <= _MAX_SPARE_BYTES
    return not warning.startswith(("Corrupt", "Premature", "Inconsistent"))


def _check_without_warnings(picture: bytes) -> None:
    """Check a picture whose decoding stopped at a harmless warning. If it is whole, data after it changes no pixel."""
    *_, last_scan, _ = _segments(picture + _END)
    restarts = [marker[0] % 8 for marker in _RESTART.findall(picture, last_scan.end)]
    if any(number != index % 8 for index, number in enumerate(restarts)):
        raise damaged("a part of its data is missing")
    filler = bytes(range(1, 200))
    more = filler + bytes([0xFF, 0xD0 + len(restarts) % 8]) + filler
    if not np.array_equal(decode_with_opencv(picture + _END), decode_with_opencv(picture + more + _END)):
        raise damaged("its data ends before its picture does")
