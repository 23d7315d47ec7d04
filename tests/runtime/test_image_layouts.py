"""The rarer ways in which a sound file stores its picture, and what damage looks like in them."""

import struct

import cv2
import numpy as np
import pytest

from defectflow.runtime import ImageError
from defectflow.runtime.images import read_image
from tests.runtime.test_images import FILES, PHOTO, by_opencv, saved

TILE = 32


def tiff(picture, planar=False, tiled=False, tags=None):
    """Write an uncompressed TIFF with its directory first, as Pillow cannot: in planes, in tiles, with any tags."""
    height, width, samples = picture.shape
    blocks = np.dsplit(picture, samples) if planar else [picture]
    if tiled:
        padded = [np.pad(block, ((0, -height % TILE), (0, -width % TILE), (0, 0))) for block in blocks]
        corners = [(y, x) for y in range(0, height, TILE) for x in range(0, width, TILE)]
        blocks = [block[y : y + TILE, x : x + TILE] for block in padded for y, x in corners]
    start = 2048
    offsets = [start + index * blocks[0].nbytes for index in range(len(blocks))]
    lengths = [block.nbytes for block in blocks]
    fields = {256: [width], 257: [height], 258: [8 * picture.itemsize] * samples, 262: [2 if samples > 2 else 1]}
    fields |= {277: [samples], 284: [2 if planar else 1], 339: [" uif".index(picture.dtype.kind)] * samples}
    fields |= {322: [TILE], 323: [TILE], 324: offsets, 325: lengths} if tiled else {273: offsets, 279: lengths}
    fields |= tags or {}
    directory = b"II*\0" + struct.pack("<IH", 8, len(fields))
    arrays = b""
    for tag, values in sorted(fields.items()):
        place = values[0] if len(values) == 1 else 14 + 12 * len(fields) + len(arrays)
        directory += struct.pack("<HHII", tag, 4, len(values), place)
        arrays += struct.pack(f"<{len(values)}I", *values)
    return (directory + bytes(4) + arrays).ljust(start, b"\0") + b"".join(block.tobytes() for block in blocks)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("tiled", [False, True])
def test_a_tiff_in_planes_or_tiles_gives_its_pixels_and_is_refused_in_part(dtype, planar, tiled):
    bordered = np.pad(PHOTO[:, : 2 * TILE], ((0, 2 * TILE), (0, 2 * TILE), (0, 0)))
    disc = PHOTO * cv2.circle(np.zeros_like(PHOTO), (48, 32), 25, (1, 1, 1), -1)
    for picture in (PHOTO, bordered, disc):
        assert np.array_equal(read_image(tiff(picture.astype(dtype), planar, tiled)), picture)
    data = tiff(PHOTO.astype(dtype), planar, tiled)
    for share in (0.45, 0.62, 0.81, 0.9):
        cut = data[: int(len(data) * share)]
        for broken in (cut, cut.ljust(len(data), b"\0")):
            with pytest.raises(ImageError, match="damaged"):
                read_image(broken)


@pytest.mark.parametrize(
    ("dtype", "base"),
    [
        (np.int8, -128),
        (np.int16, -20000),
        (np.int32, -70000),
        (np.uint32, 70000),
        (np.float32, -0.5),
        (np.float64, 1e3),
    ],
)
@pytest.mark.parametrize("samples", [1, 3])
def test_a_signed_or_wide_tiff_keeps_its_values(dtype, base, samples):
    heights = (PHOTO[..., :samples].astype(float) + base).astype(dtype)
    for layout in ({}, {"planar": True}, {"tiled": True}):
        image = read_image(tiff(heights, **layout))
        assert image.dtype == np.float32
        assert np.array_equal(image, np.broadcast_to(heights, PHOTO.shape))


def test_a_tiff_of_half_floats_is_refused_by_name():
    with pytest.raises(ImageError, match="16-bit float TIFF"):
        read_image(tiff(PHOTO.astype(np.float16)))


def test_a_sensors_signed_array_is_read_as_its_file_is():
    heights = PHOTO[..., :1].astype(np.int16) - 300
    assert np.array_equal(read_image(heights), read_image(tiff(heights)))


def test_a_tiff_whose_last_tiles_were_never_written_is_refused():
    data = tiff(PHOTO, tiled=True)
    with pytest.raises(ImageError, match="half-written"):
        read_image(data[: -2 * TILE * TILE * 3].ljust(len(data), b"\0"))


def test_a_tiff_with_more_pictures_than_pages_is_refused():
    grey = PHOTO[..., :1]
    stack = saved("TIFF", description="ImageJ=1.54f\nimages=12\nslices=12\n")
    volume = tiff(grey, tags={32997: [2]}) + grey.tobytes()
    bands = tiff(PHOTO, tags={262: [1]})
    nested = tiff(grey, tags={330: [len(tiff(grey))]}) + tiff(grey)[8:]
    for data in (stack, volume, bands, nested):
        with pytest.raises(ImageError, match="several"):
            read_image(data)
    assert np.array_equal(read_image(saved("TIFF", description="ImageJ=1.54f\nimages=1\n")), PHOTO)


def test_a_sound_file_without_a_decoder_is_not_called_damaged():
    twelve_bits = FILES["jpeg"].replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    for data in (tiff(PHOTO, tags={259: [50000]}), twelve_bits):
        with pytest.raises(ImageError, match="cannot be decoded; convert it"):
            read_image(data)


def test_an_avifs_alpha_changes_no_colour():
    red = np.full((16, 16, 4), (200, 90, 20, 128), np.uint8)
    assert np.allclose(read_image(saved("AVIF", red, speed=10)), red[..., :3], atol=4)


def test_a_grey_pfm_gets_three_channels():
    heights = PHOTO[..., 0] / np.float32(7)
    assert np.array_equal(read_image(by_opencv(".pfm", heights)), np.dstack([heights] * 3))


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".webp", ".tif", ".avif", ".gif", ".jpg", ".ppm"])
def test_two_files_joined_into_one_are_refused(suffix):
    pictures = np.random.default_rng(0).integers(0, 255, (2, 48, 64, 3), np.uint8)
    first, second = (cv2.imencode(suffix, picture)[1].tobytes() for picture in pictures)
    assert read_image(first).shape == (48, 64, 3)
    with pytest.raises(ImageError):
        read_image(first + second)
