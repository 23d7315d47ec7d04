import csv
import json
import shutil
from pathlib import Path

import cv2
import pytest

from defectflow.config.data import DataParams
from defectflow.data.learned import Learned
from defectflow.errors import InputError
from defectflow.evaluation.lot_figures import MAX_FOLDERS, subfolders
from defectflow.evaluation.rates import upper_bound
from defectflow.evaluation.shipped import least_sizes
from defectflow.report.parts_table import PartRow, as_csv
from defectflow.runtime import Card
from defectflow.runtime.rules import Rules
from tests.audit.lots import audited, model_with, read_lot, write_lot
from tests.making import picture, write, write_coco, write_cvat, write_voc


@pytest.fixture
def model(tmp_path):
    return model_with(tmp_path / "model")


def table_of(result):
    with Path(result.table).open(encoding="utf-8-sig", newline="") as file:
        return {row["file"].removeprefix("images/"): row for row in csv.DictReader(file)}


def test_figures_and_bounds_with_each_copy_counted_once(model, tmp_path):
    root = tmp_path / "lot"
    labels = write_lot(root, None, caught=8, escape=2, passed=9, alarm=1)
    for index in range(5):
        shutil.copy(root / "images/escape0.png", root / f"images/twin{index}.png")
        labels[f"twin{index}"] = labels["escape0"]
    write(root / "images/broken.png", b"no image")
    write_coco(root, labels)
    result = audited(model, read_lot(root))

    assert (result.test.images, result.test.escape_rate, result.test.overkill_rate) == (20, 0.2, 0.1)
    assert result.bounds.escape_rate == pytest.approx(upper_bound(0.2, 10))
    assert result.counts.verdicts == {"NG": 9, "OK": 11}
    assert result.left_out == {"unreadable-image": 1, "duplicate-image": 5}
    assert result.learned is None and "1 unreadable-image" in result.notes[-1]
    table = table_of(result)
    assert len(table) == 26 and table["broken.png"]["verdict"] == "ERROR"
    assert [table["twin3.png"][key] for key in ("outcome", "counted", "learned")] == ["escape", "no", "unknown"]


def test_the_checksum_follows_pixels_and_labels_but_not_the_format(tmp_path):
    for name, writer in (("voc", write_voc), ("cvat", write_cvat)):
        labels = write_lot(tmp_path / name, writer, caught=2, passed=1)
    before = read_lot(tmp_path / "voc").sha256
    assert read_lot(tmp_path / "cvat").sha256 == before
    write_voc(tmp_path / "voc", labels | {"caught0": []})
    assert read_lot(tmp_path / "voc").sha256 != before


def test_ok_and_ng_folders_have_verdicts_but_no_map(model, tmp_path):
    write_lot(tmp_path / "lot", None, "ng/", caught=3, escape=1)
    write_lot(tmp_path / "lot", None, "ok/", passed=4)
    result = audited(model, read_lot(tmp_path / "lot"))
    assert (result.test.map50, result.test.auroc, result.test.accuracy, result.notes) == (None, 1, 7 / 8, [])


def test_a_lot_of_good_parts_measures_no_escapes(model, tmp_path):
    write_lot(tmp_path / "lot", passed=3)
    write(tmp_path / "lot/images/passed0.png", picture(0, 32, 32).astype("uint16"))  # a depth that the model refuses
    result = audited(model, read_lot(tmp_path / "lot"))
    assert (result.test.escape_rate, result.test.overkill_rate) == (None, 1 / 3)
    assert "escapes cannot be measured" in result.notes[0] and "ERROR" in result.notes[1]


def test_the_models_rules_apply_to_the_labels(tmp_path):
    model = model_with(tmp_path / "model", rules=Rules(mm_per_pixel=0.1, min_size={"dent": 2}))
    write_lot(tmp_path / "lot", caught=3, passed=2)
    result = audited(model, read_lot(tmp_path / "lot"))
    assert (result.counts.good, result.counts.verdicts) == (5, {"OK": 5})


def test_one_size_for_all_defects_holds_whatever_the_lot_calls_them(tmp_path):
    rules = Rules(min_size={"defect": 9, "pore": 9})
    model = model_with(tmp_path / "model", classes=("defect",), class_agnostic=True, rules=rules)
    write_lot(tmp_path / "lot", caught=3)
    counts = audited(model, read_lot(tmp_path / "lot")).counts
    assert (counts.good, counts.escapes, counts.verdicts) == (3, 0, {"OK": 3})


def test_a_required_class_that_the_lot_never_labels_makes_no_part_defective(tmp_path):
    model = model_with(
        tmp_path / "model", classes=("screw",), good_classes=("screw",), rules=Rules(required=("screw",))
    )
    write_lot(tmp_path / "lot", alarm=3, caught=1)
    result = audited(model, read_lot(tmp_path / "lot"))
    assert (result.counts.good, result.counts.escapes) == (3, 1)
    assert "screw, which is labelled nowhere" in " ".join(result.notes)


@pytest.mark.parametrize(("merged", "sizes"), [("dent", {"mark": 3}), ("crack", {"dent": 3})])
def test_merged_classes_get_the_strictest_of_their_sizes(merged, sizes):
    rules = Rules(min_size={"dent": 3, "pore": 9})
    names = {"pore": "mark", merged: "mark"}
    assert least_sizes(Card(("crack", "dent", "pore"), 32, rules=rules), names) == sizes


def test_a_lost_image_is_told_and_a_score_under_its_own_threshold_is_shown(tmp_path):
    model = model_with(tmp_path / "model", rules=Rules(thresholds={"dent": 0.6}))
    write_lot(tmp_path / "lot", escape=2, passed=1)
    (tmp_path / "lot/images/escape1.png").unlink()
    result = audited(model, read_lot(tmp_path / "lot"))
    assert "escape1.png" in result.notes[-1] and "0.4510" in Path(result.table).read_text("utf-8")


def test_learned_images_are_named_and_the_rest_get_figures_of_their_own(model, tmp_path):
    write_lot(tmp_path / "lot", caught=4, escape=1, passed=2)
    lot = read_lot(tmp_path / "lot")
    Learned.of([each.digest for each in lot.examples if each.file < "images/caught3"], DataParams()).save(model)
    result = audited(model, lot)
    assert result.learned == [f"images/caught{index}.png" for index in range(3)]
    assert (result.test.escape_rate, result.unseen.test.escape_rate) == (0.2, 0.5)
    assert "learned from 3 of these 7" in result.notes[0] and table_of(result)["caught0.png"]["learned"] == "yes"


def test_a_camera_that_fails_stands_out(model, tmp_path):
    labels = write_lot(tmp_path / "lot", None, "left/", caught=19, escape=1, passed=3, alarm=1)
    labels |= write_lot(tmp_path / "lot", None, "right/", caught=2, escape=8, passed=4)
    write_coco(tmp_path / "lot", labels)
    result = audited(model, read_lot(tmp_path / "lot"))
    found = {each.folder: (each.test.escape_rate, each.stands_out) for each in result.folders}
    assert found == {"images": (0.3, []), "images/left": (0.05, []), "images/right": (0.8, ["escape_rate"])}
    assert "images/right/: 80.0%" in result.notes[0]


def test_subfolders_pass_over_wrappers_and_stop_at_a_level_with_too_many():
    assert subfolders({"a.png": 0}) == {}
    assert list(subfolders({"a.png": 0, "day/images/b.png": 1})) == [".", "day/images"]
    files = {f"cam{row % 2}/part{row}/a.png": row for row in range(MAX_FOLDERS + 1)}
    assert list(subfolders(files)) == ["cam0", "cam1"]


def test_one_declared_split_whatever_the_others_lack(tmp_path):
    root = tmp_path / "lot"
    write_coco(root, write_lot(root, None, "test/", caught=2, passed=1))
    write_lot(root, None, "train/", caught=2)
    assert len(read_lot(root, split="test").examples) == 3
    with pytest.raises(InputError, match=r"(?s)data.unlabelled.*--set"):
        read_lot(root)
    with pytest.raises(InputError, match="no val split: it declares test and train"):
        read_lot(root, split="val")


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", " =1", "\t=1", "a;=1", 'a;"=1', "a\n=1", "\uff1d1"])
def test_no_cell_starts_a_formula_whatever_the_separator(name):
    lines = as_csv([PartRow(name, labelled=name)]).splitlines()
    cells = [cell for separator in ",;\t" for row in csv.reader(lines, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@\uff1d"))]


def test_a_damaged_record_is_named(model):
    write(model / "training-data.json", json.dumps([1]))
    with pytest.raises(InputError, match="is damaged"):
        Learned.load(model)


def test_a_doubt_about_a_class_stops_the_audit_whichever_split_shows_it_first(tmp_path):
    labels = write_lot(tmp_path, None, "test/", caught=1) | write_lot(tmp_path, None, "val/", caught=1)
    write_coco(tmp_path, dict.fromkeys(labels, (("good", 0, 0, 8, 8),)))
    with pytest.raises(InputError, match=r"data\.good_classes"):
        read_lot(tmp_path, split="val")


def test_flipped_copies_do_not_tighten_a_bound(model, tmp_path):
    labels = write_lot(tmp_path / "lot", None, caught=3, escape=1)
    write(tmp_path / "lot/images/flip.png", cv2.imread(str(tmp_path / "lot/images/caught0.png"))[::-1])
    write_coco(tmp_path / "lot", labels | {"flip": labels["caught0"]})
    result = audited(model, read_lot(tmp_path / "lot"))
    assert (result.counts.parts, result.bounds.escape_rate) == (4, pytest.approx(upper_bound(0.25, 4)))
    assert "counted once: escapes 25.0%" in result.notes[-1]


def test_the_table_of_an_audit_never_becomes_labels(model, tmp_path):
    write_lot(tmp_path / "lot", caught=2, escape=1)
    table = audited(model, read_lot(tmp_path / "lot")).table
    write_lot(tmp_path / "photos", None, caught=2, escape=1)
    shutil.copy(table, tmp_path / "photos")
    with pytest.raises(InputError, match="No label file or entry covers it"):
        read_lot(tmp_path / "photos")
