import os
import shutil
import struct
import time
import zlib

import pytest

from defectflow.data import probe
from defectflow.data.listing import MAX_DEPTH, list_files, status_digest
from defectflow.errors import InputError
from tests.making import History, boxes_of, errors, found, picture, plenty, read, voc, write, write_dataset, write_voc


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "data", plenty())


def reason(dataset, stem):
    return next(part.reason for part in dataset.examples if part.path.stem == stem)


def test_a_clean_dataset_has_no_findings(root):
    dataset = read(root)
    assert dataset.findings == []
    assert dataset.summary().splits == {"train": 18, "val": 6, "test": 6}


@pytest.mark.parametrize(
    ("written", "rules", "understood"),
    [
        ([(40, 30, 10, 10)], ["swapped-corners"], (10, 10, 40, 30)),
        ([(-1e-6, 10.5, 40, 30)], [], (0, 10.5, 40, 30)),
        ([(53, 10, 103, 30)], ["box-outside"], (53, 10, 96, 30)),
        ([(10, 10, 40, 30)] * 2, ["duplicate-box"], (10, 10, 40, 30)),
        ([(10, 10, 40, 30), (5, 5, 5, 20)], ["empty-box"], (10, 10, 40, 30)),
        ([(10, 10, 40, 30), (90, 5, 190, 20)], ["box-far-outside"], (10, 10, 40, 30)),
    ],
)
def test_boxes_are_repaired_or_dropped(root, written, rules, understood):
    label = write(root / "Annotations/p0.xml", voc([("crack", *box) for box in written]))
    before = label.read_bytes()
    dataset = read(root)
    assert [finding.rule for finding in dataset.findings] == rules
    assert all("p0.xml, line" in finding.message for finding in dataset.findings)
    assert boxes_of(dataset)["p0"] == [("crack", *understood)]
    assert label.read_bytes() == before


@pytest.mark.parametrize("size", [(0, 0), (640, 480), (64, 96)])
def test_the_real_image_decides(root, size):
    write(root / "Annotations/p0.xml", voc(plenty()["p0"], size, filename="p1.png"))
    dataset = read(root)
    assert boxes_of(dataset) == plenty()
    assert [finding.file for finding in found(dataset, "wrong-size")] == ["images/p0.png"]


def test_dropped_boxes_never_make_a_good_part(root):
    write_voc(root, {"p0": [("crack", 5, 5, 5, 5), ("ok", 1, 1, 50, 50)]})
    assert reason(read(root, "data.good_classes=[ok]"), "p0") == "no-usable-box"


def test_spellings(root):
    write_voc(root, {"p0": [("Crack", 1, 1, 9, 9)], "p3": [("crack ", 1, 1, 9, 9)], "p6": [("carck", 1, 1, 9, 9)]})
    dataset = read(root)
    assert dataset.summary().classes == {"carck": 1, "crack": 9, "dent": 10}
    assert len(found(dataset, "class-spelling")) == 2
    assert "'carck' a misspelling of 'crack'" in found(dataset, "misspelt-class")[0].message
    assert found(dataset, "rare-class") and found(dataset, "class-missing-from-split")


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("Good", True),
        ("OK_part", True),
        ("no defect", True),
        ("not good", False),
        ("broken", False),
        ("fine crack", False),
    ],
)
def test_a_class_that_sounds_good_stops_until_answered(root, name, stops):
    write_voc(root, {"p2": [(name, 1, 1, 50, 50)]})
    assert (errors(read(root)) == {"good-class"}) == stops
    assert read(root, "data.good_classes=[]").summary().good_images == 9
    answered = read(root, f"data.good_classes=[{name.upper()}]")
    assert not errors(answered) and answered.summary().good_images == 10


def test_damaged_images_are_set_aside_up_to_a_share(root):
    image = root / "images/p0.png"
    write(image, image.read_bytes()[:200])
    dataset = read(root)
    assert [finding.file for finding in found(dataset, "unreadable-image")] == ["images/p0.png"]
    assert not errors(dataset)
    write(root / "images/p1.png", b"")
    assert errors(read(root)) == {"too-many-set-aside"}
    assert not errors(read(root, "data.max_set_aside=0.1"))


def test_an_image_past_the_pixel_limit_is_refused_and_a_line_scan_is_not(root):
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 0, 0, 0, 0)
    whole = (root / "images/p0.png").read_bytes()
    write(root / "images/p0.png", whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    write(root / "images/p1.png", picture(1, 16_384, 256))
    (finding,) = found(read(root), "unreadable-image")
    assert "268,435,456 pixels" in finding.message


def test_identical_images(root):
    for stem in ("q0", "q1", "q2"):
        shutil.copy(root / "images/p0.png", root / f"images/{stem}.png")
    two = [("crack", 1, 1, 9, 9), ("dent", 20, 20, 30, 30)]
    write_voc(root, {"q0": two[:1], "q1": two, "q2": two[:1]})
    agreeing = read(root)
    assert [reason(agreeing, stem) for stem in ("p0", "q0", "q1")] == ["duplicate-image", "duplicate-image", None]
    assert not errors(agreeing), "surplus copies do not count as set aside"
    write_voc(root, {"q2": []})
    conflicting = read(root)
    assert {reason(conflicting, stem) for stem in ("p0", "q1", "q2")} == {"conflicting-copies"}
    assert any(f.file == "images/q2.png" and "only images/p0.png has" in f.message for f in conflicting.findings)


def test_an_unlabelled_image_stops_the_run(root):
    (root / "Annotations/p0.xml").unlink()
    with pytest.raises(InputError, match=r"images/p0\.png.*data\.unlabelled"):
        read(root).require_no_errors()
    assert reason(read(root, "data.unlabelled=skip"), "p0") == "unlabelled"
    assert read(root, "data.unlabelled=good").summary().good_images == 11


def test_a_lost_label_stops_every_run_even_if_unlabelled_is_good(root):
    version = History(root)
    version()
    write(root / "images/new.png", picture(999))
    assert "1 of them are new" in found(version("data.unlabelled=good"), "unlabelled-good")[0].message
    (root / "Annotations/p0.xml").unlink()
    (root / "images/p0.png").rename(root / "images/renamed.png")
    assert not errors(version("data.unlabelled=skip"))
    for _ in range(2):
        assert [f.file for f in found(version("data.unlabelled=good"), "lost-label")] == ["images/renamed.png"]
    write_voc(root, {"renamed": []})
    assert not errors(version("data.unlabelled=good"))


def test_changes_between_versions_are_counted(root):
    version = History(root)
    version()
    write_dataset(root, plenty(2, start=30))
    (root / "images/p1.png").unlink()
    write_voc(root, {"p0": [("CRACK", 12, 12, 40, 30)]})
    (changes,) = found(version(), "changes")
    for expected in (
        "images: 1 changed, 2 added, 1 removed",
        "crack boxes: 1 added, 1 changed",
        "dent boxes: 1 added, 1 removed",
    ):
        assert expected in changes.message


def test_a_collapse_stops_retraining(tmp_path):
    def labels(count):
        return {stem: [("pore", 5 * n, 5, 5 * n + 4, 20) for n in range(count)] for stem in plenty()}

    version = History(write_dataset(tmp_path / "data", labels(15)))
    version()
    write_voc(version.root, labels(3))
    for _ in range(2):
        assert "fell from 450 to 90" in found(version(), "collapse")[0].message
    assert not errors(version("data.max_drop=1")) and not errors(version())


def test_tiny_boxes_are_a_warning(root):
    write_voc(root, {stem: [("crack", 1, 1, 4, 4)] for stem in plenty()})
    assert not found(read(root), "tiny-boxes")
    assert found(read(root, "train.input_size=64"), "tiny-boxes")


def test_only_new_images_are_decoded(root, monkeypatch):
    read(root)
    write_dataset(root, {"never seen before": []})
    decoded, decode = [], probe.read_image
    monkeypatch.setattr(probe, "read_image", lambda data: decoded.append(data) or decode(data))
    read(root)
    assert decoded == [(root / "images/never seen before.png").read_bytes()]


def test_the_status_sees_an_edit_that_keeps_size_and_mtime(root):
    label = root / "Annotations/p0.xml"
    before, times = status_digest(root, list_files(root)), label.stat()
    time.sleep(0.02)
    label.write_text(label.read_text().replace("crack", "crock"))
    os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert status_digest(root, list_files(root)) != before


def test_deep_and_circular_folders_are_refused(root, tmp_path):
    write(tmp_path.joinpath("deep", *"d" * (MAX_DEPTH + 1), "a.png"), picture(1))
    with pytest.raises(InputError, match="nested deeper"):
        list_files(tmp_path / "deep")
    (root / "images/loop").symlink_to(root)
    with pytest.raises(InputError, match="already holds"):
        list_files(root)


def test_a_bit_depth_that_training_lacks_stops_before_training(root):
    write(root / "images/p0.png", picture(1).astype("uint16") * 200)
    write(root / "test.txt", "p0")
    assert [finding.file for finding in found(read(root), "unknown-bit-depth")] == ["images/p0.png"]


def test_a_cap_for_a_class_that_there_is_not_stops_and_suggests_one(root):
    (finding,) = found(read(root, "gate.max_miss_rate={carck: 0.1, DENT: 0.2}"), "unknown-capped-class")
    assert finding.severity == "error"
    assert "Did you mean 'crack'" in finding.message
