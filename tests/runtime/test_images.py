import io
import random
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from defectflow.data.probe import probe_images
from defectflow.runtime import Card, ImageError, Inspector
from defectflow.runtime.images import is_image, read_image
from tests.making import write

PHOTO = cv2.GaussianBlur(np.random.default_rng(0).integers(30, 220, (64, 90, 3), np.uint8), (3, 3), 0)
END = b"\xff\xd9"


def saved(kind, picture=PHOTO, mode=None, **options):
    stream = io.BytesIO()
    Image.fromarray(picture).convert(mode).save(stream, kind, **options)
    return stream.getvalue()


def by_opencv(suffix, picture):
    return cv2.imencode(suffix, picture)[1].tobytes()


def opencvs_pixels(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)


JPEGS = {
    "jpeg": lambda picture: saved("JPEG", picture),
    "grey jpeg": lambda picture: saved("JPEG", picture, "L"),
    "cmyk jpeg": lambda picture: saved("JPEG", picture, "CMYK"),
    "optimised jpeg": lambda picture: saved("JPEG", picture, optimize=True),
    "progressive jpeg": lambda picture: saved("JPEG", picture, progressive=True),
    "jpeg with restarts": lambda picture: saved("JPEG", picture, restart_marker_blocks=2),
}
RAW = {
    "bmp": lambda picture: saved("BMP", picture),
    "grey bmp": lambda picture: saved("BMP", picture, "L"),
    "ppm": lambda picture: saved("PPM", picture),
    "16-bit pgm": lambda picture: by_opencv(".pgm", picture[..., 0] * np.uint16(16)),
    "pam": lambda picture: by_opencv(".pam", picture),
    "sun raster": lambda picture: by_opencv(".ras", picture),
    "tiff": lambda picture: saved("TIFF", picture),
    "bigtiff": lambda picture: saved("TIFF", picture, big_tiff=True),
}
FORMATS = JPEGS | RAW
FORMATS |= {
    "png": lambda picture: saved("PNG", picture),
    "lzw tiff": lambda picture: saved("TIFF", picture, compression="tiff_lzw"),
    "deflate tiff": lambda picture: saved("TIFF", picture, compression="tiff_adobe_deflate"),
    "webp": lambda picture: saved("WEBP", picture),
    "lossless webp": lambda picture: saved("WEBP", picture, lossless=True),
    "gif": lambda picture: saved("GIF", picture, "L"),
    "avif": lambda picture: saved("AVIF", picture, speed=10),
    "jpeg 2000": lambda picture: saved("JPEG2000", picture),
    "radiance": lambda picture: by_opencv(".hdr", picture),
}
FILES = {name: encode(PHOTO) for name, encode in FORMATS.items()}


@pytest.mark.parametrize("name", FORMATS)
def test_a_sound_file_gives_opencvs_pixels_even_with_black_regions_or_trailing_bytes(name):
    bordered = np.pad(PHOTO, ((20, 300), (0, 0), (0, 0)))
    disc = PHOTO * cv2.circle(np.zeros_like(PHOTO), (50, 30), 22, (1, 1, 1), -1)
    files = [FORMATS[name](picture) for picture in (bordered, disc, PHOTO * 0)]
    for data in (*files, FILES[name], FILES[name] + bytes(500), FILES[name] + b"camera 7\n"):
        assert np.array_equal(read_image(data), opencvs_pixels(data))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("share", [0.5, 0.71, 0.9])
def test_a_cut_or_half_written_file_is_refused(name, share):
    data = FILES[name]
    cut = int(len(data) * share)
    for broken in (data[:cut], data[:cut].ljust(len(data), b"\0")):
        with pytest.raises(ImageError):
            read_image(broken)


@pytest.mark.parametrize("name", [*RAW, "jpeg", "lzw tiff", "deflate tiff", "jpeg 2000", "png"])
def test_a_block_that_was_never_written_is_refused(name):
    data = bytearray(FILES[name])
    start = len(data) // 2
    data[start : start + len(data) // 7] = bytes(len(data) // 7)
    with pytest.raises(ImageError):
        read_image(bytes(data))


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_that_lost_data_before_its_end_marker_is_refused(name):
    data = FILES[name]
    cut = len(data) * 2 // 3
    for broken in (data[:cut] + END, data[:cut].ljust(len(data), b"\0") + END, data[:cut] + data[cut + 200 :]):
        with pytest.raises(ImageError, match="damaged"):
            read_image(broken)


def test_a_progressive_jpeg_without_its_last_scan_is_refused():
    data = FILES["progressive jpeg"]
    with pytest.raises(ImageError, match="scans"):
        read_image(data[: data.rindex(b"\xff\xc4")] + END)


QUIRKS = {
    "bytes between segments": lambda data: data[:20] + b"\0\0\0" + data[20:],
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "unset scan fields": lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0"),
    "padding before the end": lambda data: data[:-2] + bytes(700) + END,
    "fill before the end": lambda data: data[:-2] + b"\xff" * 70 + END,
    "spare bytes before the end": lambda data: data[:-2] + b"\1\2\3\4\5\6\7" + END,
    "spare bytes before restarts": lambda data: data.replace(b"\xff\xd1", b"\7\7\xff\xd1"),
    "a preview after the end": lambda data: data + saved("JPEG", PHOTO[:16, :16]),
    "a thumbnail": lambda data: data[:2] + segment(0xE1, b"Exif\0\0" + saved("JPEG", PHOTO[:16, :16])) + data[2:],
}


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_cameras_quirk_is_no_damage_and_hides_none(quirk):
    data = FILES["jpeg with restarts"]
    assert QUIRKS[quirk](data) != data
    assert np.array_equal(read_image(QUIRKS[quirk](data)), opencvs_pixels(data))
    for broken in (data[:-300] + END, data[: data.rindex(b"\xff\xd2")] + END, data[:-500] + data[-200:]):
        with pytest.raises(ImageError, match="damaged"):
            read_image(QUIRKS[quirk](broken))


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "WEBP", "GIF", "AVIF", "MPO"])
def test_a_file_of_several_pictures_is_refused(kind):
    with pytest.raises(ImageError, match="several"):
        read_image(saved(kind, save_all=True, append_images=[Image.fromarray(255 - PHOTO)]))


@pytest.mark.parametrize("name", ["jpeg", "ppm"])
def test_a_stream_of_pictures_is_refused(name):
    with pytest.raises(ImageError, match="several"):
        read_image(FILES[name] * 2)


def test_a_tiffs_thumbnail_is_no_page_and_is_never_judged_in_its_place():
    def tiff(*pages):
        stream = io.BytesIO()
        with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
            for picture, is_thumbnail in pages:
                Image.fromarray(picture).save(writer, "TIFF", tiffinfo={254: int(is_thumbnail)})
                writer.newFrame()
        return stream.getvalue()

    assert np.array_equal(read_image(tiff((PHOTO, False), (PHOTO[::4, ::4], True))), PHOTO)
    with pytest.raises(ImageError, match="several"):
        read_image(tiff((PHOTO[::4, ::4], True), (PHOTO, False)))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiffs_alpha_changes_no_colour(mode, compression):
    picture = np.dstack([PHOTO, PHOTO[..., 0] // 40 * 40 - 80])
    assert np.array_equal(
        read_image(saved("TIFF", picture, mode, compression=compression)), read_image(saved("PNG", picture, mode))
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_the_size_check_gets_the_upright_size_once(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(kind, exif=exif.tobytes(), speed=10)
    sizes = []
    image = read_image(data, check_size=lambda *size: sizes.append(size))
    assert np.array_equal(image, opencvs_pixels(data))
    assert sizes == [image.shape[1::-1]]


@pytest.mark.parametrize("name", FORMATS)
def test_a_size_is_refused_before_any_pixel_is_decoded(name, monkeypatch):
    def refuse(width, height):
        raise ImageError(f"{width} × {height}")

    monkeypatch.setattr(cv2, "imdecode", None)
    monkeypatch.setattr("simplejpeg.decode_jpeg", None)
    with pytest.raises(ImageError, match="90 × 64"):
        read_image(FILES[name], check_size=refuse)


def test_the_pixel_limit_is_applied_to_the_header(monkeypatch):
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + FILES["png"][24:29]
    monkeypatch.setattr(cv2, "imdecode", None)
    with pytest.raises(ImageError, match="over the limit"):
        read_image(FILES["png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["png"][33:])


@pytest.mark.parametrize("name", FORMATS)
@given(seed=st.integers(0, 10**6))
def test_a_garbled_header_gives_a_picture_or_an_image_error(name, seed):
    def small(width, height):
        if width * height > 10**5:
            raise ImageError("too large")

    chance = random.Random(seed)
    data = bytearray(FILES[name][: chance.choice([None, None, chance.randrange(1, 200)])])
    for _ in range(3):
        data[chance.randrange(min(len(data), 200))] = chance.choice([0, 255, chance.randrange(256)])
    try:
        assert read_image(bytes(data), check_size=small).shape[2] == 3
    except ImageError as error:
        assert str(error)


@pytest.mark.parametrize(
    "wrong",
    [
        None,
        7,
        [[1, 2]],
        (False, None),
        object(),
        "a\0b",
        Image.new("L", (8, 8)),
        np.array(None),
        np.zeros((0, 4), "u1"),
    ],
    ids=lambda wrong: type(wrong).__name__,
)
def test_what_is_no_image_is_an_error(wrong):
    inspection = Inspector(Card(("dent",), 64), network=None).inspect(wrong)
    assert inspection.verdict == "ERROR" and inspection.error


def test_a_height_map_in_floats_is_read():
    heights = PHOTO[..., 0] / np.float32(7)
    assert np.array_equal(read_image(saved("TIFF", heights)), np.dstack([heights] * 3))


def test_a_buffer_is_read_as_bytes_are():
    for buffer in (bytearray, memoryview):
        assert np.array_equal(read_image(buffer(FILES["png"])), PHOTO)


def test_a_dataset_learns_of_damage(tmp_path):
    write(tmp_path / "cut.jpg", FILES["jpeg"][:-400] + END)
    write(tmp_path / "half.bmp", FILES["bmp"][:8192].ljust(len(FILES["bmp"]), b"\0"))
    write(tmp_path / "whole.avif", FILES["avif"])
    probes, _ = probe_images(tmp_path, ["cut.jpg", "half.bmp", "whole.avif"])
    assert [probe.damage is None for probe in probes] == [False, False, True]


@pytest.mark.slow
def test_every_real_image_gives_opencvs_pixels_as_it_is_and_as_a_bmp(datasets):
    files = [file for file in datasets.rglob("*") if is_image(file.name)]
    assert files
    for file in files:
        pixels = opencvs_pixels(file.read_bytes())
        assert np.array_equal(read_image(file), pixels), file
        assert np.array_equal(read_image(by_opencv(".bmp", pixels[..., ::-1])), pixels), file
