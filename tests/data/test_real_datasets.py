"""The known faults of six public datasets are all found."""

from collections import Counter

import cv2

from defectflow.data.probe import probe_images
from defectflow.data.splits.copies import find_copies
from defectflow.data.splits.likeness import thumbnail
from defectflow.runtime.images import read_image
from tests.data.labelling import look
from tests.making import errors, found, read


def test_neu_det(datasets):
    dataset = read(datasets / "neu-det")
    (pair,) = found(dataset, "duplicate-image")
    assert "patches_101" in str(pair) and "patches_105" in str(pair)
    assert len(found(dataset, "duplicate-box")) == 3
    assert (dataset.summary().boxes, len(dataset.split("test"))) == (4186, 360)
    assert sum(part.ignored.sum() for part in dataset.examples) == 81
    assert not errors(dataset)


def test_deeppcb(datasets):
    dataset = read(datasets / "deeppcb")
    assert dataset.summary().splits == {"train": 1000, "val": 300, "test": 1000}
    assert dataset.summary().good_images == 800
    boards = Counter(group for group, _ in {(part.group, part.path.name[:8]) for part in dataset.examples})
    assert sum(count for count in boards.values() if count > 1) < 0.01 * 1500


def test_magnetic_tile(datasets):
    dataset = read(datasets / "magnetic-tile")
    assert len(found(dataset, "unlabelled")) == 452
    assert sum(f.file.startswith("MT_Uneven") for f in found(dataset, "unboxed-lookalike")) == 6
    assert 65 <= len({part.group for part in dataset.examples if len(part.boxes)}) <= 80


def test_weld_seams(datasets):
    dataset = read(datasets / "weld-seams")
    assert len(found(dataset, "duplicate-image")) == 713 - 640
    assert len(found(dataset, "swapped-corners")) == 394
    assert errors(dataset) == {"good-class"}


def test_workpiece_crack(datasets):
    dataset = read(datasets / "workpiece-crack")
    assert len({part.group for part in dataset.examples}) == 6
    assert {"data.yaml", "train.txt"} <= {finding.file for finding in found(dataset, "dead-path")}
    assert len(found(dataset, "split-leak")) == 66 and errors(dataset) == {"empty-split"}


def test_solder_joint(datasets):
    dataset = read(datasets / "solder-joint")
    assert [finding.file for finding in found(dataset, "config-split-overlap")] == ["data.yaml"] * 2
    assert len(found(dataset, "good-class")) == 2
    assert all(part.split in (None, part.file.split("/")[0].replace("valid", "val")) for part in dataset.examples)


def test_masks_as_labels(datasets):
    assert sum(map(len, look(datasets / "rails").boxes.values())) == 181
    bottles = look(datasets / "bottle")
    assert (len(bottles.photos), sum(map(bool, bottles.boxes.values()))) == (292, 63)
    sheets = look(datasets / "aluminum-sheet")
    assert (len(sheets.photos), sum(map(len, sheets.boxes.values())), sheets.complaints) == (400, 1065, "")


def test_bottles_that_only_look_alike_are_no_copies(datasets):
    files = [path.relative_to(datasets).as_posix() for path in sorted(datasets.glob("bottle/*/good/*.jpg"))]
    thumbnails = probe_images(datasets, files)[1]
    saved_again = cv2.imencode(".jpg", cv2.imread(str(datasets / files[0])), [cv2.IMWRITE_JPEG_QUALITY, 40])[1]
    assert find_copies([*thumbnails, thumbnail(read_image(saved_again.tobytes()))]) == [{0, len(files)}]
