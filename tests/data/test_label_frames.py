"""Labels that were drawn on another frame than the image's, and images that are hard to read."""

import numpy as np
import pytest
from PIL import Image

from tests.making import HEIGHT, WIDTH, boxes_of, found, picture, read, voc, write


def labelled(root, boxes, size):
    for index, box in enumerate(boxes):
        write(root / f"{index}.png", picture(index))
        write(root / f"{index}.xml", voc([("crack", *box)], size))
    return read(root)


@pytest.mark.parametrize(
    ("factor", "written", "scaled"),
    [
        (2, [(16, 24, 48, 40)], True),
        (2, [(16, 24, 48, 40)] * 5 + [(100, 80, 160, 120)], True),
        (0.5, [(8, 12, 24, 20)], True),
        (2, [(16, 24, 48, 40)] * 5, False),
        (0.5, [(8, 12, 24, 20), (50, 30, 90, 60)], False),
    ],
)
def test_boxes_follow_a_resized_image_unless_they_show_that_the_size_is_stale(tmp_path, factor, written, scaled):
    dataset = labelled(tmp_path, written, (WIDTH * factor, HEIGHT * factor))
    wanted = np.divide(written, factor if scaled else 1)
    assert [example.boxes[0].tolist() for example in dataset.examples] == wanted.tolist()
    assert len(found(dataset, "resized-image" if scaled else "wrong-size")) == len(written)


def test_a_label_of_the_turned_frame_is_named_and_set_aside_if_its_boxes_show_it(tmp_path):
    (doubt,) = found(labelled(tmp_path, [(8, 8, 20, 20)], (HEIGHT, WIDTH)), "wrong-size")
    assert doubt.severity == "warning"
    dataset = labelled(tmp_path, [(8, 8, 20, 20), (8, 50, 20, 80)], (HEIGHT, WIDTH))
    assert dataset.summary().left_out == {"unreadable-label": 2}
    assert "turned or cut" in found(dataset, "unreadable-label")[0].message


def test_a_mask_is_scaled_to_its_photo_or_refused(tmp_path):
    for stem, size in {"half": (HEIGHT // 2, WIDTH // 2), "square": (50, 50)}.items():
        mask = np.zeros(size, np.uint8)
        mask[4:10, 6:20] = 255
        write(tmp_path / f"images/{stem}.png", picture(len(stem)))
        write(tmp_path / f"masks/{stem}.png", mask)
    dataset = read(tmp_path)
    assert boxes_of(dataset)["half"][0][1:] == (12, 8, 40, 20)
    assert [finding.file for finding in found(dataset, "unreadable-label")] == ["images/square.png"]


def test_an_exif_turn_that_the_labels_size_cannot_confirm_is_named(tmp_path):
    for orientation, size in {1: (WIDTH, HEIGHT), 3: (WIDTH, HEIGHT), 6: (HEIGHT, WIDTH)}.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(picture(orientation)).save(tmp_path / f"{orientation}.jpg", exif=exif)
        write(tmp_path / f"{orientation}.xml", voc([("crack", 8, 8, 20, 20)], size))
    (finding,) = found(read(tmp_path), "exif-orientation")
    assert finding.file == "3.jpg" and "mirrors 1 images" in finding.message


def test_height_maps_are_read_and_one_with_gaps_is_named(tmp_path):
    gaps = picture(2).astype(np.float32)
    gaps[5, 5] = np.nan
    for stem, heights in {"a": picture(0).astype(np.int16) - 900, "b": picture(1).astype(np.int32), "c": gaps}.items():
        write(tmp_path / f"good/{stem}.tif", heights)
    dataset = read(tmp_path)
    assert [example.bits for example in dataset.examples] == [32, 32]
    assert "not numbers" in found(dataset, "unreadable-image")[0].message
