"""Labels that change under images that stay: when that stops a run, and how it is confirmed."""

import hashlib
import json
import re
import shutil

import cv2
import pytest

from defectflow.data.splits.ledger import Ledger
from defectflow.errors import InputError
from tests.making import WRITERS, History, errors, found, plenty, write, write_dataset, write_voc, write_yolo

CRACKS = [stem for stem, boxes in plenty().items() if boxes and boxes[0][0] == "crack"]


def swapped(labels):
    other = {"crack": "dent", "dent": "crack"}
    return {stem: [(other[name], *box) for name, *box in boxes] for stem, boxes in labels.items()}


def confirmation(dataset):
    (finding,) = found(dataset, "changed-labels")
    return re.search(r"--set (data\.confirm_labels=\w+)", finding.message)[1]


def as_format_1(path):
    """Rewrite a ledger as the first release kept it: boxes as digests, and no more fields than these."""
    rows = []
    for row in json.loads(path.read_text())["images"]:
        digests = {
            name: [hashlib.sha256(str(box).encode()).hexdigest()[:8] for box in boxes]
            for name, boxes in row["boxes"].items()
        }
        fields = ("file", "digest", "part", "original", "home", "defective", "used")
        rows.append({key: row[key] for key in fields} | {"boxes": digests})
    write(path, json.dumps({"format": 1, "images": rows}))


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    version = History(write_dataset(tmp_path_factory.mktemp("accepted") / "data", plenty()))
    version()
    return version.root.parent


@pytest.fixture
def version(accepted, tmp_path):
    return History(shutil.copytree(accepted, tmp_path / "copy") / "data")


@pytest.mark.parametrize(
    ("labels", "told"),
    [
        (swapped(plenty()), "10 from crack to dent"),
        ({stem: [] for stem in CRACKS[:4]}, "4 crack lost"),
        ({stem: [("crack", 50, 30, 80, 50)] for stem in CRACKS}, "10 crack lost"),
        ({stem: [("dent", 5, 5, 20, 20)] for stem, boxes in plenty().items() if not boxes}, "10 dent added"),
    ],
    ids=["swapped", "lost", "displaced", "good parts boxed"],
)
def test_many_changed_labels_stop_the_run_until_confirmed(version, labels, told):
    write_voc(version.root, labels)
    stopped = version()
    assert errors(stopped) == {"changed-labels"}
    assert told in found(stopped, "changed-labels")[0].message
    assert not errors(version(confirmation(stopped)))
    assert not errors(version())


def test_good_parts_may_get_their_first_boxes_of_a_good_class(version):
    write_voc(version.root, {stem: [("seam", 5, 5, 20, 20)] for stem, boxes in plenty().items() if not boxes})
    assert errors(version()) == {"changed-labels"}
    assert not errors(version("data.good_classes=[seam]"))


@pytest.mark.slow
def test_a_confirmation_covers_one_change_only(version):
    write_voc(version.root, swapped(plenty()))
    code = confirmation(version())
    write_voc(version.root, {"p0": []})
    assert errors(version(code)) == errors(version("data.max_drop=1")) == {"changed-labels"}
    write_voc(version.root, swapped(plenty()))
    write_dataset(version.root, plenty(3, start=30))
    assert not errors(version(code))
    write_voc(version.root, plenty())
    assert errors(version(code)) == {"changed-labels"}


def test_a_reordered_class_list_stops_the_run_though_a_setting_changes_with_it(tmp_path):
    both = {stem: [("crack", 10, 10, 40, 30), ("dent", 50, 20, 80, 50)] for stem in plenty()}
    version = History(write_dataset(tmp_path / "data", both, write_yolo))
    version()
    write(version.root / "classes.txt", "dent\ncrack")
    assert errors(version("data.annotations=yolo")) == {"changed-labels"}


def test_one_class_of_a_large_dataset_is_enough(tmp_path):
    rare = {f"r{index}": [("pinhole", 5, 5, 15, 15), ("crack", 20, 20, 50, 40)] for index in range(8)}
    version = History(write_dataset(tmp_path / "data", plenty(200) | rare))
    version()
    write_voc(version.root, {stem: [] for stem in CRACKS[:4]})
    assert not errors(version())
    write_voc(version.root, {stem: boxes[1:] for stem, boxes in list(rare.items())[:3]})
    assert "3 of the 8 images with pinhole" in found(version(), "changed-labels")[0].message


@pytest.mark.slow
def test_one_confirmation_settles_a_renamed_class_but_no_loss_of_images(tmp_path):
    version = History(write_dataset(tmp_path / "data", plenty(60)))
    version()
    write_voc(version.root, {f"p{index}": [("fissure", 10, 10, 40, 30)] for index in range(0, 60, 3)})
    for index in range(1, 45, 3):
        (version.root / f"images/p{index}.png").unlink()
    (collapse,) = found(version(confirmation(version())), "collapse")
    assert "dent boxes fell from 20 to 5" in collapse.message


@pytest.mark.slow
def test_deleted_label_files_count_even_if_unlabelled_images_are_skipped(version):
    for stem in CRACKS[:4]:
        (version.root / f"Annotations/{stem}.xml").unlink()
    assert not errors(version("data.unlabelled=skip", confirmation(version("data.unlabelled=skip"))))
    write_voc(version.root, plenty())
    assert not errors(version()), "an image's first label is no changed label"


@pytest.mark.slow
def test_labels_are_followed_through_new_names_encodings_and_sizes(version):
    for index, image in enumerate(sorted(version.root.glob("images/*"))):
        if index % 2:
            write(image.with_suffix(".jpg"), cv2.resize(cv2.imread(str(image)), (192, 128)))
            image.unlink()
    shutil.rmtree(version.root / "Annotations")
    write_yolo(version.root, plenty())
    assert not errors(version())
    for file in [*version.root.glob("images/*"), *version.root.glob("labels/*")]:
        file.rename(file.with_name(f"x{file.name}"))
    write(version.root / "classes.txt", "dent\ncrack")
    assert "20 of the 30" in found(version(), "changed-labels")[0].message


@pytest.mark.parametrize("old_format", [False, True])
def test_an_export_in_another_format_that_rounds_otherwise_is_no_change(version, old_format):
    if old_format:
        as_format_1(version.ledger)
    shutil.rmtree(version.root / "Annotations")
    rounded = {stem: [(n.upper(), a - 1, b - 1, c, d + 1) for n, a, b, c, d in row] for stem, row in plenty().items()}
    WRITERS["coco"](version.root, rounded)
    assert not errors(version())


def test_what_a_setting_changes_is_no_changed_label(version):
    assert not errors(version("data.good_classes=[dent]"))
    WRITERS["coco"](version.root, swapped(plenty()))
    assert not errors(version("data.annotations=coco"))
    assert not errors(version("data.annotations=voc"))


def test_a_ledger_of_format_1_keeps_its_splits_and_notices_a_swap(version):
    before = {part.file: part.split for part in version().examples}
    as_format_1(version.ledger)
    write_voc(version.root, swapped(plenty()))
    stopped = version()
    assert "10 from crack to dent" in found(stopped, "changed-labels")[0].message
    assert {part.file: part.split for part in version(confirmation(stopped)).examples} == before
    assert json.loads(version.ledger.read_text())["format"] == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"format": 3}', "newer"), ("<<<<<<< HEAD", "damaged"), ('{"format": 2, "images": [{}]}', "damaged")],
)
def test_a_ledger_that_cannot_be_used_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        Ledger.load(write(tmp_path / "splits.json", content))


def test_a_label_file_that_cannot_be_read_is_the_cause_and_no_change_to_confirm(tmp_path):
    version = History(write_dataset(tmp_path / "data", plenty(), WRITERS["coco"]))
    version()
    labels = tmp_path / "data/coco.json"
    labels.write_bytes(labels.read_bytes()[:500])
    stopped = errors(version())
    assert "unreadable-annotations" in stopped and not stopped & {"changed-labels", "collapse"}
