import cv2
import numpy as np
import pytest
from PIL import Image

from tests.data.labelling import CRACK, DENT, drawn, look, with_palette
from tests.making import picture, voc

ONE = CRACK[1:]
TWO = DENT[1:]
BINARY = drawn((255, *ONE))
FOUND = [("defect", *ONE)]


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("a.png", "a_mask.png"),
        ("a.png", "a_GT.bmp"),
        ("a.png", "mask_a.png"),
        ("a.jpg", "a.png"),
        ("images/img_7.png", "masks/mask_7.png"),
        ("part1/img.png", "part1/label.png"),
        ("Rail surface images/a.jpg", "GroundTruth/a.jpg"),
        ("train_images/a.png", "train_masks/a.png"),
        ("images/train/a.png", "annotations/train/a.png"),
        ("segmentation/train/a.jpg", "segmentation/masks/a.png"),
        ("defect_segmentation/a.jpg", "defect_segmentation/a.png"),
        ("bilder/a.png", "fehler/a.png"),
    ],
)
def test_a_mask_is_a_label_and_no_photo(tmp_path, photo, mask):
    seen = look(tmp_path, {photo: 1, mask: BINARY})
    assert (seen.photos, seen.boxes, seen.complaints) == ([photo], {photo: FOUND}, "")


def _jpeg(mask):
    return cv2.imencode(".jpg", mask, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()


ODD = (13, 9, 37, 27)  # off JPEG's grid of blocks


@pytest.mark.parametrize(
    ("suffix", "mask"),
    [
        ("png", drawn((1, *ODD))),
        ("png", Image.fromarray(drawn((1, *ODD)) > 0)),
        ("png", drawn((255, *ODD)).astype(np.uint16) * 257),
        ("tif", drawn((1, *ODD)).astype(np.float32)),
        ("png", drawn(((0, 0, 255), *ODD))),
        ("png", drawn(((0, 0, 0, 255), *ODD))),
        ("png", drawn((0, *ODD), background=255)),
        ("png", with_palette(drawn((255, 11, 7, 39, 29), (1, *ODD)))),
        ("png", cv2.GaussianBlur(drawn((255, *ODD)), (3, 3), 0)),
        ("png", cv2.imdecode(np.frombuffer(_jpeg(drawn((255, *ODD))), np.uint8), 0)),
        ("jpg", _jpeg(drawn((255, *ODD)))),
        ("jpg", _jpeg(drawn(((0, 255, 0), *ODD)))),
    ],
    ids=["one", "1-bit", "16-bit", "float", "red", "alpha", "inverted", "outline", "blur", "was JPEG", "JPEG", "green"],
)
def test_one_region_however_it_was_saved(tmp_path, suffix, mask):
    ((name, *corners),) = look(tmp_path, {"a.png": 1, f"masks/a.{suffix}": mask}).boxes["a.png"]
    assert name == "defect" and corners == pytest.approx(ODD, abs=suffix == "jpg")


def test_values_are_classes_even_where_thin_regions_touch(tmp_path):
    mask = drawn((1, *ONE), (2, 36, 8, 37, 60), (3, 37, 8, 38, 60), (1, 90, 60, 91, 61))
    boxes = [("1", *ONE), ("1", 90, 60, 91, 61), ("2", 36, 8, 37, 60), ("3", 37, 8, 38, 60)]
    assert look(tmp_path, {"a.png": 1, "masks/a.png": mask}).boxes == {"a.png": boxes}


def test_mvtec_masks_take_their_folder_as_class_and_skip_namesakes(tmp_path):
    photos = {"train/good/000.png": 1, "test/good/000.png": 2, "test/crack/000.png": 3, "test/good/001.png": 4}
    masks = ["crack/000", "crack/001", "dent/000", "dent/001"]
    seen = look(tmp_path, photos | {f"ground_truth/{mask}_mask.png": BINARY for mask in masks})
    assert seen.boxes == {"test/crack/000.png": [CRACK]}
    assert seen.photos == sorted(photos) and seen.complaints.count("missing-image") == 3


def test_shapes_win_over_masks_unless_there_are_none(tmp_path):
    files = {"a.png": 1, "a.xml": voc([DENT]), "b.png": 2, "b.xml": voc([])}
    files |= {f"Segmentation{kind}/{stem}.png": BINARY for kind in ("Class", "Object") for stem in "ab"}
    assert look(tmp_path, files).boxes == {"a.png": [DENT], "b.png": FOUND}
    assert look(tmp_path, annotations="masks").boxes == {"a.png": FOUND, "b.png": FOUND}


def test_a_folder_of_masks_for_each_class(tmp_path):
    files = {"images/a.png": 1, "masks/crack/a.png": BINARY, "masks/dent/a.png": drawn((255, *TWO))}
    assert look(tmp_path, files).boxes == {"images/a.png": [CRACK, DENT]}


@pytest.mark.parametrize(
    ("name", "mask", "cause"),
    [
        ("a.png", picture(2), "like a photo"),
        ("a.png", b"\x89PNG", "damaged"),
        ("a.jpg", _jpeg(drawn((2, *ONE))), "save the masks as PNG"),
        ("a.png", np.pad(np.kron(np.ones((101, 101), np.uint8), np.uint8([[255, 0], [0, 0]])), 200), "10,000 regions"),
    ],
    ids=["photo", "damaged", "faint", "speckled"],
)
def test_an_unusable_mask_makes_no_good_part(tmp_path, name, mask, cause):
    seen = look(tmp_path, {"a.png": 1, f"masks/{name}": mask})
    assert not seen.boxes and cause in seen.complaints


def test_masks_that_fit_no_photo_are_not_understood(tmp_path):
    seen = look(tmp_path, {"images/a.png": 1, "masks/first.png": BINARY})
    assert seen.photos == ["images/a.png"] and "masks" in seen.tables.unread.files


@pytest.mark.parametrize(
    "preview", ["AnnotationsVisualization/a.jpg", "a_annotated.jpg", "labels/a.jpg", "preview.jpg"]
)
def test_a_preview_is_no_photo(tmp_path, preview):
    seen = look(tmp_path, {"a.png": 1, "labels/a.xml": voc([CRACK]), preview: 2})
    assert (seen.photos, seen.boxes) == (["a.png"], {"a.png": [CRACK]})


@pytest.mark.parametrize(
    "files",
    [
        {"masks/a.png": 1, "gloves/b.png": 2},
        {"labels/ok/a.png": 1, "labels/ng/a.png": 2},
        {"part1.png": 1, "part1_label.png": 2},
        {"mask_ok.png": 1, "mask_torn.png": 2, "ok.png": 3},
        {"lot1/a.png": 1, "lot2/a.png": BINARY},
        {"day/a.png": 1, "night/a.png": drawn()},
        {"board/a.png": BINARY, "template/a.bmp": drawn((255, *TWO))},
        {"raw/a.png": 1, "annotated_images/a.png": 2, "annotation_images/a.png": 3},
        {"copper/a.png": 1, "solder_mask/a.png": 2},
        {"pcb_labels/a.png": BINARY, "camera/b.png": 2},
    ],
    ids=["product", "labels", "label", "prefix", "lots", "dark frame", "binarised", "folder", "layer", "board"],
)
def test_a_photo_is_not_taken_for_a_mask(tmp_path, files):
    assert look(tmp_path, files).photos == sorted(files)
