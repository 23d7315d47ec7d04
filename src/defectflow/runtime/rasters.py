"""The formats that hold plain rows after a header: BMP, the Netpbm family, Sun raster and Radiance."""

import re
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .encoded import Size, damaged, decode_with_opencv, half_written, several_pictures
from .unwritten import check_rows

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_NETPBM = re.compile(rb"P([1-6Ff])%b(\d{1,10})%b(\d{1,10})" % (_GAP, _GAP))
_NETPBM_RANGE = re.compile(rb"%b([-+.\deE]{1,30})" % _GAP)
_PAM_FIELD = re.compile(rb"^\s*(WIDTH|HEIGHT|DEPTH|MAXVAL)\s+(\d{1,10})", re.MULTILINE)
_NEXT_NETPBM = re.compile(rb"\s*P[1-7Ff]\s")
_RADIANCE_SIZE = re.compile(rb"\n-Y (\d{1,10}) \+X (\d{1,10})")
_BMP_RUN_LENGTH = (1, 2)


class _Layout(NamedTuple):
    size: Size
    start: int = 0
    pixel_bits: int = 0
    """Or 0 where the rows are compressed, or are text."""
    alignment: int = 1
    """Each row is padded to a multiple of this many bytes."""

    @property
    def row_bytes(self) -> int:
        return -(-self.size.width * self.pixel_bits // (8 * self.alignment)) * self.alignment

    @property
    def end(self) -> int:
        return self.start + self.size.height * self.row_bytes


def size(data: bytes) -> Size:
    """Return the size of the file's one picture."""
    layout = _layout(data)
    if data.startswith(b"P") and _NEXT_NETPBM.match(data, layout.end):
        raise several_pictures("pictures")
    return layout.size


def decode(data: bytes) -> NDArray[np.generic]:
    """Decode a whole file."""
    layout = _layout(data)
    if layout.end > len(data):
        raise damaged("it ends before its picture does")
    if layout.pixel_bits:
        check_rows(data, layout.start, layout.size.height, layout.row_bytes, layout.pixel_bits)
    elif data.startswith(b"BM") and not data.rstrip(b"\0").endswith(b"\0\1"):  # the last code of a run-length BMP
        raise half_written()
    return decode_with_opencv(data)


def _layout(data: bytes) -> _Layout:
    if data.startswith(b"BM"):
        return _bmp(data)
    if data.startswith(b"P7"):
        return _pam(data)
    if data.startswith(b"P"):
        return _netpbm(data)
    if data.startswith(b"#?"):
        return _radiance(data)
    return _sun_raster(data)


def _bmp(data: bytes) -> _Layout:
    start, header_bytes = struct.unpack_from("<II", data, 10)
    if header_bytes == 12:
        width, height, _, bits = struct.unpack_from("<HHHH", data, 18)
        return _Layout(Size(width, height), start, bits, 4)
    width, height, _, bits, compression = struct.unpack_from("<iiHHI", data, 18)
    return _Layout(Size(width, abs(height)), start, 0 if compression in _BMP_RUN_LENGTH else bits, 4)


def _netpbm(data: bytes) -> _Layout:
    header = _NETPBM.match(data)
    if not header:
        raise damaged("its header is incomplete")
    kind = header[1]
    size = Size(int(header[2]), int(header[3]))
    if kind in b"123":
        following = re.compile(rb"\nP[1-7]\s").search(data)
        return _Layout(size, following.start() if following else len(data))
    if kind == b"4":
        return _Layout(size, header.end() + 1, 1)
    highest = _NETPBM_RANGE.match(data, header.end())
    if not highest:
        raise damaged("its header is incomplete")
    bits = 32 if kind in b"Ff" else 16 if int(highest[1]) > 255 else 8
    return _Layout(size, highest.end() + 1, bits * (3 if kind in b"6F" else 1))


def _pam(data: bytes) -> _Layout:
    end = data.index(b"ENDHDR")
    fields = {name: int(value) for name, value in _PAM_FIELD.findall(data, 0, min(end, 2**12))}
    bits = fields[b"DEPTH"] * (16 if fields[b"MAXVAL"] > 255 else 8)
    return _Layout(Size(fields[b"WIDTH"], fields[b"HEIGHT"]), end + len(b"ENDHDR\n"), bits)


def _radiance(data: bytes) -> _Layout:
    header = _RADIANCE_SIZE.search(data)
    if not header:
        raise damaged("its header is incomplete")
    return _Layout(Size(int(header[2]), int(header[1])))


def _sun_raster(data: bytes) -> _Layout:
    width, height, bits, _, encoding, _, palette_bytes = struct.unpack_from(">7I", data, 4)
    return _Layout(Size(width, height), 32 + palette_bytes, 0 if encoding == 2 else bits, 2)
