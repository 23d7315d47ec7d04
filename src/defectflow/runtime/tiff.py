"""TIFF files, and the EXIF blocks of other formats, which have the same structure."""

import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .encoded import Size, damaged, decode_with_opencv, half_written, no_decoder, several_pictures
from .unwritten import check_rows, check_tiles

_SUBFILE_TYPE = 254
_OLD_SUBFILE_TYPE = 255
_WIDTH = 256
_HEIGHT = 257
_BITS = 258
_COMPRESSION = 259
_PHOTOMETRIC = 262
_DESCRIPTION = 270
_STRIP_OFFSETS = 273
_ORIENTATION = 274
_SAMPLES = 277
_STRIP_LENGTHS = 279
_PLANAR = 284
_TILE_WIDTH = 322
_TILE_HEIGHT = 323
_TILE_OFFSETS = 324
_TILE_LENGTHS = 325
_SUBDIRECTORIES = 330
_EXTRA_SAMPLES = 338
_SAMPLE_FORMAT = 339
_DEPTH = 32997

_INTEGER_FORMATS = {1: "B", 2: "B", 3: "H", 4: "I", 8: "h", 9: "i", 13: "I", 16: "Q", 18: "Q"}
_MAX_DIRECTORIES = 64
_UNCOMPRESSED = 1
_DEFLATE = (8, 32946)
_NEVER_ZEROS = (3, 4, 5, 7, 32773)  # fax, LZW, JPEG and PackBits, whose coded data has no long runs of zeros
_WITHOUT_DECODER = {34887: "LERC", 34925: "LZMA", 50000: "Zstandard"}
_BLACK_IS_ZERO = 1
_GREY = (0, _BLACK_IS_ZERO)
_RGB = 2
_FLOAT = 3
_IMAGEJ_STACK = re.compile(rb"ImageJ=.*?\nimages=(?!1\b)", re.DOTALL)
_PREMULTIPLIED_ALPHA = 1
_STRAIGHT_ALPHA = 2
_ZERO_TAIL = bytes(32)  # no compressed strip ends like this: each scheme ends with a code or a checksum
_ZERO_RUN = bytes(256)
_INFLATE_STEP = 2**14
_MAX_STRIP_BYTES = 2**31


class _Field(NamedTuple):
    """Where a tag's whole numbers lie in the file."""

    format: str
    length: int
    offset: int


class _Directory:
    """The tags of one picture. A file that is cut short raises `struct.error`."""

    def __init__(self, data: bytes, offset: int | None = None) -> None:
        self._data = data
        order = "<" if data[:1] == b"I" else ">"
        is_big = struct.unpack_from(f"{order}H", data, 2)[0] == 43
        pointer = struct.Struct(order + ("Q" if is_big else "I"))
        counter = struct.Struct(order + ("Q" if is_big else "H"))
        entry = struct.Struct(order + ("HHQ" if is_big else "HHI"))
        offset = offset or pointer.unpack_from(data, pointer.size)[0]
        first = offset + counter.size
        stride = entry.size + pointer.size
        end = first + stride * min(counter.unpack_from(data, offset)[0], 2**16)
        self.fields: dict[int, _Field] = {}
        for at in range(first, end, stride):
            tag, kind, length = entry.unpack_from(data, at)
            if kind in _INTEGER_FORMATS and length:
                format = order + _INTEGER_FORMATS[kind]
                place = at + entry.size
                if length * struct.calcsize(format) > pointer.size:
                    place = pointer.unpack_from(data, place)[0]
                self.fields.setdefault(tag, _Field(format, length, place))
        self.next: int = pointer.unpack_from(data, end)[0] if end + pointer.size <= len(data) else 0

    def value(self, tag: int, default: int = 0) -> int:
        field = self.fields.get(tag)
        return struct.unpack_from(field.format, self._data, field.offset)[0] if field else default

    def values(self, tag: int) -> list[int]:
        field = self.fields.get(tag)
        return np.frombuffer(self._data, field.format, field.length, field.offset).tolist() if field else []

    def text(self, tag: int) -> bytes:
        field = self.fields.get(tag)
        return self._data[field.offset : field.offset + field.length] if field else b""

    def overwrite(self, copy: bytearray, tag: int, values: list[int]) -> None:
        """Replace a tag's first values in a copy of the file, if it has the tag."""
        if field := self.fields.get(tag):
            packed = np.array(values, field.format).tobytes()
            copy[field.offset : field.offset + len(packed)] = packed

    @property
    def size(self) -> Size:
        return Size(self.value(_WIDTH), self.value(_HEIGHT))

    @property
    def planes(self) -> int:
        """How many times the picture is stored: once for each channel, or once for all."""
        return self.value(_SAMPLES, 1) if self.value(_PLANAR, 1) == 2 else 1

    @property
    def is_reduced(self) -> bool:
        return bool(self.value(_SUBFILE_TYPE) & 1) or self.value(_OLD_SUBFILE_TYPE) == 2

    @property
    def is_mask(self) -> bool:
        return bool(self.value(_SUBFILE_TYPE) & 4)


def exif_orientation(exif: bytes) -> int:
    """Return the orientation in an EXIF block: 1 for upright or none, and 0 if the block cannot be read."""
    try:
        return _Directory(exif.removeprefix(b"Exif\0\0")).value(_ORIENTATION, 1)
    except (struct.error, OverflowError):
        return 0


def size(data: bytes) -> Size:
    """Return the upright size of the file's one picture. Its thumbnails and masks are no further pictures."""
    main = _Directory(data)
    if main.is_reduced and _SUBDIRECTORIES in main.fields:
        raise several_pictures("pictures, the first of them a preview")
    for other in _other_directories(data, main):
        if not (other.is_mask or (other.is_reduced and other.size.pixels < main.size.pixels)):
            raise several_pictures("pages")
    if main.value(_DEPTH, 1) > 1 or _IMAGEJ_STACK.match(main.text(_DESCRIPTION)):
        raise several_pictures("slices")
    if main.value(_PHOTOMETRIC, _RGB) in _GREY and main.value(_SAMPLES, 1) > 2 and main.value(_BITS) <= 8:
        raise several_pictures("grey bands")  # of which OpenCV gives only the first; deeper ones it reads as colours
    return main.size.upright(main.value(_ORIENTATION, 1))


def decode(data: bytes) -> NDArray[np.generic]:
    """Decode a whole file. Transparency is dropped, and changes no colour."""
    main = _Directory(data)
    compression = main.value(_COMPRESSION)
    if compression in _WITHOUT_DECODER:
        raise no_decoder(f"{_WITHOUT_DECODER[compression]}-compressed TIFF")
    if main.value(_SAMPLE_FORMAT) == _FLOAT and main.value(_BITS) < 32:
        raise no_decoder(f"{main.value(_BITS)}-bit float TIFF")
    _check_strips(data, main)
    if main.planes >= 3 and main.value(_BITS) > 8 and main.value(_PHOTOMETRIC) in (_RGB, _BLACK_IS_ZERO):
        # OpenCV takes deep planes for interleaved channels.
        return np.dstack([_decode_plane(data, main, plane) for plane in range(3)])
    if main.value(_EXTRA_SAMPLES) == _STRAIGHT_ALPHA:
        # The decoder multiplies the colours by their alpha, unless it is told that they are multiplied already.
        copy = bytearray(data)
        main.overwrite(copy, _EXTRA_SAMPLES, [_PREMULTIPLIED_ALPHA])
        data = bytes(copy)
    if main.value(_BITS) >= 32 and main.value(_SAMPLES, 1) == 1:  # OpenCV cannot make colour of such a height map
        return decode_with_opencv(data, cv2.IMREAD_GRAYSCALE)
    return decode_with_opencv(data)


def _decode_plane(data: bytes, main: _Directory, plane: int) -> NDArray[np.generic]:
    """Decode one channel that is stored apart, from a copy of the file that calls it a grey picture."""
    copy = bytearray(data)
    main.overwrite(copy, _SAMPLES, [1])
    main.overwrite(copy, _PHOTOMETRIC, [_BLACK_IS_ZERO])
    for tag in (_STRIP_OFFSETS, _STRIP_LENGTHS, _TILE_OFFSETS, _TILE_LENGTHS):
        values = main.values(tag)
        count = len(values) // main.planes
        main.overwrite(copy, tag, values[plane * count : (plane + 1) * count])
    return decode_with_opencv(bytes(copy), cv2.IMREAD_GRAYSCALE)[..., 0]


def _other_directories(data: bytes, directory: _Directory) -> Iterator[_Directory]:
    for offset in directory.values(_SUBDIRECTORIES)[:_MAX_DIRECTORIES]:
        if 0 < offset < len(data):  # an editor may leave the tag behind, pointing nowhere
            yield _Directory(data, offset)
    for _ in range(_MAX_DIRECTORIES):
        if not directory.next:
            return
        directory = _Directory(data, directory.next)
        yield directory
    raise several_pictures("pages")


def _check_strips(data: bytes, main: _Directory) -> None:
    offsets = main.values(_TILE_OFFSETS) or main.values(_STRIP_OFFSETS)
    lengths = main.values(_TILE_LENGTHS) or main.values(_STRIP_LENGTHS)
    if 0 in offsets:
        raise half_written()
    strips = [memoryview(data)[offset : offset + length] for offset, length in zip(offsets, lengths, strict=False)]
    if main.planes > 1 and sum(map(len, strips)) < sum(lengths):  # the decoder notices this only in the first plane
        raise damaged("it ends before its picture does")
    if sum(map(len, strips)) > 2 * len(data):  # a writer may store equal strips once
        strips = []
    compression = main.value(_COMPRESSION, _UNCOMPRESSED)
    if compression != _UNCOMPRESSED:
        for strip in strips:
            _check_compressed(bytes(strip), compression)
        return
    pixel_bits = main.value(_BITS, 1) * main.value(_SAMPLES, 1) // max(1, main.planes)
    row_bytes = (main.value(_TILE_WIDTH, main.size.width) * pixel_bits + 7) // 8
    if row_bytes <= 0:
        raise damaged("its rows have no length")
    rows = strips[0] if len(strips) == 1 else b"".join(strips)
    check_rows(rows, 0, len(rows) // row_bytes, row_bytes, pixel_bits)
    if _TILE_WIDTH in main.fields and pixel_bits % 8 == 0:
        _check_tiled(rows, main, pixel_bits // 8)


def _check_tiled(rows: bytes | memoryview, main: _Directory, pixel_bytes: int) -> None:
    """Lay uncompressed tiles side by side, plane by plane, and look for those that were never written."""
    size = main.size
    tile = Size(main.value(_TILE_WIDTH), max(1, main.value(_TILE_HEIGHT)))
    down = math.ceil(size.height / tile.height)
    across = math.ceil(size.width / tile.width)
    shape = (main.planes, down, across, tile.height, tile.width, pixel_bytes)
    if len(rows) != math.prod(shape):
        return
    for plane in np.frombuffer(rows, np.uint8).reshape(shape):
        if not plane[-1, -1, (size.height - 1) % tile.height].any():
            levels = plane.max(4).swapaxes(1, 2).reshape(down * tile.height, -1)
            check_tiles(levels[: size.height, : size.width], tile)


def _check_compressed(strip: bytes, compression: int) -> None:
    """OpenCV goes on after a strip that its decoder refuses, and leaves the rest of that strip black."""
    if compression in _DEFLATE:
        _check_deflated(strip)
    elif strip.endswith(_ZERO_TAIL) or (compression in _NEVER_ZEROS and _ZERO_RUN in strip):
        raise half_written()


def _check_deflated(strip: bytes) -> None:
    inflater = zlib.decompressobj()
    inflated = 0
    with suppress(zlib.error):
        for at in range(0, len(strip), _INFLATE_STEP):
            inflated += len(inflater.decompress(strip[at : at + _INFLATE_STEP]))
            if inflater.eof or inflated > _MAX_STRIP_BYTES:
                break
    if strip and not inflater.eof:
        raise damaged("a strip does not match its checksum")
