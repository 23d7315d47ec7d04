"""Ways of saving a dataset by which a defective part could be taken for a good one."""

import json

import pytest

from defectflow.config.loading import load_params
from defectflow.data.folders import read_folders
from defectflow.errors import InputError
from tests.data.labelling import CRACK, DENT, HEADER, as_csv, drawn, look, rectangle, result, task
from tests.making import found, picture, read, voc, write

ONE = CRACK[1:]
MASK = drawn((255, *ONE))
ROW = "0 0.25 0.25 0.25 0.25\n"
UPLOADED = "/data/upload/1/8f3a2b1c-"


@pytest.mark.parametrize(
    "labels",
    [
        {"labels/8f3a2b1c-a.txt": ROW, "classes.txt": "crack"},
        {"Annotations/8f3a2b1c-a.xml": voc([CRACK])},
        {"t.csv": as_csv([HEADER, ["images/1/8f3a2b1c-a.png", *CRACK]])},
    ],
)
def test_an_export_of_uploaded_images_finds_the_originals(tmp_path, labels):
    seen = look(tmp_path, {"images/a.png": 1} | labels)
    assert (seen.boxes, seen.complaints) == ({"images/a.png": [CRACK]}, "")


def test_a_date_is_no_upload_prefix(tmp_path):
    assert look(tmp_path, {"a.png": 1, "20240105-a.txt": ROW}).boxes == {}


@pytest.mark.parametrize(
    ("photo", "labels"),
    [
        ("007.png", {"t.csv": as_csv([HEADER, ["7", *CRACK]])}),
        ("part 7 (2).png", {"t.json": [task(f"{UPLOADED}part_7_2.png", rectangle(*CRACK))]}),
        ("a.png", {"a - Copy.txt": ROW}),
        ("a_png.rf.3fa9.png", {"a.xml": voc([CRACK])}),
        ("img7.png", {"labels/7.png": MASK}),
        ("a.png", {"masks/a_1.png": MASK}),
    ],
)
def test_a_label_that_misses_its_photo_by_little_leaves_it_in_doubt(tmp_path, photo, labels):
    seen = look(tmp_path, {photo: 1, "img17.png": 2} | labels)
    assert (sorted(seen.photos), list(seen.tables.unread.doubts)) == (sorted([photo, "img17.png"]), [photo])


def test_a_lost_label_of_a_good_part_leaves_no_doubt(tmp_path):
    assert not look(tmp_path, {"a.png": 1, "a_1.txt": "", "a_2.xml": voc([])}).tables.unread.doubts


@pytest.mark.parametrize("mask", ["a7_bin.png", "a7m.png", "a7Mask.png", "bw/a7-defects.png"])
def test_a_mask_may_add_any_word_to_the_name(tmp_path, mask):
    seen = look(tmp_path, {"a7.jpg": 1, "a7_back.png": 2, mask: MASK})
    assert (seen.photos, seen.boxes) == (["a7.jpg", "a7_back.png"], {"a7.jpg": [("defect", *ONE)]})


def test_brushes_that_name_no_photo_and_drawn_results_are_no_photos(tmp_path):
    seen = look(tmp_path, {"a.png": 1, "a_result.png": 2, "task-1-annotation-1-by-1-tag-crack-0.png": MASK})
    assert seen.photos == ["a.png"] and "no mask is named after a photo" in seen.complaints


def test_a_folder_of_masks_for_each_photo(tmp_path):
    masks = {"000/000": MASK, "001/000": MASK, "001/001": drawn((255, *DENT[1:]))}
    files = {f"ground_truth/crack/{name}.png": mask for name, mask in masks.items()}
    seen = look(tmp_path, {"test/crack/000.png": 1, "test/crack/001.png": 2} | files)
    assert seen.boxes == {"test/crack/000.png": [CRACK], "test/crack/001.png": [CRACK, ("crack", *DENT[1:])]}


def test_folders_that_number_the_classes_name_no_photo(tmp_path):
    files = {"masks/1/2.png": MASK, "masks/1/3.png": MASK}
    seen = look(tmp_path, {f"images/{number}.png": number for number in (1, 2, 3)} | files)
    assert list(seen.boxes) == ["images/2.png", "images/3.png"]


def test_the_table_that_label_studio_exports(tmp_path):
    shapes = json.dumps([rectangle(*CRACK)["value"]])
    rows = [
        ["annotation_id", "annotator", "id", "image", "label", "Inspection"],
        [1, 1, 1, f"{UPLOADED}a.png", shapes, ""],
        [2, 1, 2, f"{UPLOADED}b.png", "", "OK"],
        [3, 1, 3, f"{UPLOADED}c.png", "", ""],
    ]
    seen = look(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3, "project.csv": as_csv(rows)})
    assert (seen.boxes, seen.tags) == ({"a.png": [CRACK], "b.png": []}, {"b.png": ["OK"]})


def test_a_remark_alone_does_not_call_a_part_good(tmp_path):
    seen = look(tmp_path, {"a.png": 1, "t.json": [task("a.png", result("textarea", text=["crack at the rim"]))]})
    assert seen.boxes == {} and "has a remark" in seen.complaints


@pytest.mark.parametrize("text", ["file,result,operator\na.png,OK,NG", "file,quality,defective\na.png,good,1"])
def test_a_second_column_of_verdicts_is_not_passed_over(tmp_path, text):
    seen = look(tmp_path, {"a.png": 1, "t.csv": text})
    assert seen.boxes == {} and "disagree in row 2" in seen.complaints


@pytest.mark.parametrize(
    ("good", "defective"),
    [("normal/good", "normal/crack"), ("nocrack", "crack"), ("a/un-cracked", "a/cracked"), ("rust_free", "rust")],
)
def test_a_folder_beside_a_good_one_is_not_taken_for_good(good, defective):
    sorting = read_folders({good: 5, defective: 5}, (), {}, {})
    assert defective not in sorting.labels and sorting.suspect == {defective}


def test_a_name_that_says_ng_is_not_assumed_good(tmp_path):
    for index, name in enumerate(["1_OK", "2_NG", "3_ring", "good/4_NG", "0005"]):
        write(tmp_path / f"{name}.png", picture(index))
    write(tmp_path / "t.csv", as_csv([HEADER, ["5", *CRACK]]))
    dataset = read(tmp_path, "data.unlabelled=good")
    assert [finding.file for finding in found(dataset, "named-defective")] == ["2_NG.png"]
    assert {part.file for part in dataset.examples if part.reason} == {"2_NG.png", "0005.png"}


@pytest.mark.parametrize("word", ["None", "ignore"])
def test_only_null_ignores_a_class(word):
    with pytest.raises(InputError, match="write null"):
        load_params(None, [f"data.classes={{dust: {word}}}"])
