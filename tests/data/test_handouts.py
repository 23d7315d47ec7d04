"""What comes back from a labelling tool: only a person's labels count, and hard picks stay out of the test."""

import json
import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from defectflow.config.data import DataParams
from defectflow.config.loading import load_params
from defectflow.data.handout.answers import read_answers
from defectflow.data.handout.folder import write_handout
from defectflow.data.handout.items import MANIFEST_FILE, Item
from defectflow.data.listing import list_files
from defectflow.data.origin import key_of, origin_of
from defectflow.data.splits.ledger import Ledger
from defectflow.data.validation import validate
from defectflow.errors import InputError
from defectflow.results.suggestions import Prelabel
from tests.data.labelling import CRACK, DENT, EVERY_WRITER, look, rectangle, task
from tests.making import History, errors, found, picture, plenty, read, write, write_dataset, write_voc

TOOLS = ("labelme", "cvat", "label-studio")
PROPOSED = (Prelabel("crack", CRACK[1:], 0.4), Prelabel("dent", DENT[1:], 0.3))
MOVED = ("crack", 14, 8, 40, 24)


def hand_out(tmp_path, tool="labelme", roles=("hard", "random"), out="data/batch", prelabels=(PROPOSED, ()), seed=900):
    """Write a handout, whose images take `prelabels` in turn. Returns its folder and its images' names."""
    paths = [write(tmp_path / f"line/{seed + row}.png", picture(seed + row)) for row in range(len(roles))]
    items = [Item(path, roles[row], prelabels=prelabels[row % len(prelabels)]) for row, path in enumerate(paths)]
    return tmp_path / out, write_handout(tmp_path / out, items, ["crack", "dent"], tool)


def edit_labelme(out, name, boxes=None, **fields):
    path = (out / "images" / name).with_suffix(".json")
    document = json.loads(path.read_text()) | fields
    if boxes is not None:
        document["shapes"] = [
            {"label": n, "points": [box[:2], box[2:]], "shape_type": "rectangle"} for n, *box in boxes
        ]
    write(path, json.dumps(document))


def edit_cvat(out, name, boxes=None, tag=None, file="annotations.xml"):
    tree = etree.parse(out / "annotations.xml")
    (image,) = tree.xpath("image[@name=$name]", name=name)
    if boxes is not None:
        image[:] = [
            etree.Element("box", label=n, **dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, box), strict=True)))
            for n, *box in boxes
        ]
    if tag:
        etree.SubElement(image, "tag", label=tag)
    tree.write(out / file)


def confirm(out, name, tool, boxes):
    """Do in the tool what the handout's steps say."""
    if tool == "labelme":
        edit_labelme(out, name, boxes, flags={"reviewed": True})
    elif tool == "cvat":
        edit_cvat(out, name, boxes, "reviewed")
    else:
        results = (rectangle(*box) for box in boxes)
        submitted = task(f"/data/local-files/?d=images/{name}", *results, lead_time=4.2, parent_prediction=7)
        write(out / f"project-{name[:3]}.json", json.dumps([submitted]))


def labels(out):
    return {file.rpartition("/")[2]: boxes for file, boxes in look(out.parent).boxes.items()}


@pytest.mark.parametrize(
    ("tool", "place", "unlabelled"),
    [("labelme", "good", "good"), ("cvat", "test", "null"), ("label-studio", "x", "good")],
)
def test_a_handout_that_comes_back_untouched_changes_no_split_and_stops_no_run(tmp_path, tool, place, unlabelled):
    root = write_dataset(tmp_path / "data", plenty(15))
    _, names = hand_out(tmp_path, tool, out=f"data/{place}/batch")
    dataset = read(root, f"data.unlabelled={unlabelled}")
    assert not errors(dataset)
    back = [each for each in dataset.examples if each.path.name in names]
    assert [(each.split, each.reason, len(each.boxes)) for each in back] == [(None, "unreviewed", 0)] * 2
    assert sorted(each.file for each in found(dataset, "unreviewed")) == [each.file for each in back]
    assert not found(dataset, "unknown-file")
    assert sum(dataset.summary().splits.values()) == 15


@pytest.mark.parametrize("tool", TOOLS)
def test_confirmed_labels_count_even_if_the_model_was_right(tmp_path, tool):
    out, (boxed, good, _) = hand_out(tmp_path, tool, ("hard", "random", "hard"))
    confirm(out, boxed, tool, [CRACK, DENT])
    confirm(out, good, tool, [])
    (out / MANIFEST_FILE).unlink()
    assert labels(out) == {boxed: [CRACK, DENT], good: []}
    assert not look(out.parent).tags


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("format", [name for name in EVERY_WRITER if name not in ("rectangles", "brushes")])
def test_pre_labels_exported_unreviewed_in_any_format_are_no_labels(tmp_path, format, has_manifest):
    out, names = hand_out(tmp_path, "cvat")
    (out / "annotations.xml").unlink()
    if not has_manifest:
        (out / MANIFEST_FILE).unlink()
    EVERY_WRITER[format](out, {names[0].removesuffix(".png"): [CRACK, DENT], names[1].removesuffix(".png"): []})
    seen = look(out.parent)
    assert seen.boxes == {}
    assert seen.tables.images.awaits_review.tolist() == [True, True]


def test_label_studios_annotations_made_from_predictions_in_bulk_are_no_labels(tmp_path):
    out, (name, _) = hand_out(tmp_path, "label-studio")
    proposed = json.loads((out / "tasks.json").read_text())[0]
    results = proposed["predictions"][0]["result"]
    full = proposed | {"annotations": [{"result": results, "lead_time": None, "parent_prediction": 3}]}
    minimal = proposed["data"] | {"annotation_id": 1, "annotator": 1, "label": [each["value"] for each in results]}
    for export in (full, minimal):
        write(out / "export.json", json.dumps([export]))
        assert labels(out) == {}
    write(out / "export.json", json.dumps([minimal | {"lead_time": 3.5}]))
    assert labels(out) == {name: [CRACK, DENT]}


@pytest.mark.parametrize("edit", [edit_labelme, edit_cvat])
@pytest.mark.parametrize(
    ("boxes", "counts"),
    [
        ([MOVED, DENT], True),
        ([CRACK], True),
        ([CRACK, MOVED, DENT], True),
        ([DENT, ("crack", 12.4, 8, 35.6, 24)], False),
        ([CRACK, CRACK, DENT, DENT], False),
        ([("tear", *CRACK[1:]), DENT], False),
    ],
    ids=["moved", "deleted", "drawn", "rounded", "uploaded twice", "class renamed"],
)
def test_a_box_that_a_person_changed_shows_a_review_without_the_mark(tmp_path, edit, boxes, counts):
    out, (name, _) = hand_out(tmp_path, "labelme" if edit is edit_labelme else "cvat")
    edit(out, name, boxes)
    assert labels(out) == ({name: sorted(boxes)} if counts else {})


def test_no_box_is_a_good_part_only_where_the_pre_labels_had_been_loaded(tmp_path):
    out, (name, _) = hand_out(tmp_path, "cvat")
    edit_cvat(out, name, [])
    assert labels(out) == {}
    out, (name, _) = hand_out(tmp_path, "labelme", out="other/batch")
    edit_labelme(out, name, [])
    assert labels(out) == {name: []}


def test_an_export_beside_the_pre_labels_is_not_their_rival(tmp_path):
    out, (name, _) = hand_out(tmp_path, "cvat")
    edit_cvat(out, name, [MOVED], "Reviewed", "job_7.xml")
    assert labels(out) == {name: [MOVED]}
    assert look(out.parent).tables.images.rival.isna().all()


def test_another_models_manifest_does_not_make_pre_labels_look_changed(tmp_path):
    first, _ = hand_out(tmp_path, "cvat", prelabels=[PROPOSED[:1]], out="first")
    out, _ = hand_out(tmp_path, "cvat", prelabels=[PROPOSED[1:]])
    shutil.copy(first / MANIFEST_FILE, out)
    assert labels(out) == {}


@pytest.mark.parametrize("damage", ["", "[]", '{"images": [{"name": 1}]}', '{"classes": [], "images": null}'])
def test_a_damaged_manifest_lets_no_pre_label_in(tmp_path, damage):
    out, _ = hand_out(tmp_path)
    write(out / MANIFEST_FILE, damage)
    assert labels(out) == {}


def test_a_verdict_confirms_no_box(tmp_path):
    out, (name, _) = hand_out(tmp_path)
    edit_labelme(out, name, flags={"reviewed": False, "OK": True})
    assert labels(out) == {name: []}


def test_renamed_labelme_files_are_still_unreviewed(tmp_path):
    out, (name, _) = hand_out(tmp_path)
    edit_labelme(out, name, imagePath="a.png")
    for suffix in (".png", ".json"):
        (out / "images" / name).with_suffix(suffix).rename(out / f"images/a{suffix}")
    assert labels(out) == {}


def test_hard_picks_go_to_training_for_good_and_the_random_share_to_every_split(tmp_path):
    history = History(write_dataset(tmp_path / "data", plenty(15)))
    out, names = hand_out(tmp_path, roles=["hard", "shadow", "random"] * 10, out="data/test/batch")
    history()
    for name in names:
        confirm(out, name, "labelme", [CRACK])
    for name in names[2::3]:
        for file in (out / "images").glob(f"{name[:3]}*"):
            file.rename(history.root / file.name)
    dataset = history()
    assert not errors(dataset)
    anew = validate(history.root, load_params(None, []), Ledger.load(history.ledger).without_splits(False))[0]
    dataset.save(tmp_path / "data/converted.json")
    converted = read(history.root, "data.annotations=converted.json")
    for each in (dataset, anew, converted):
        origins = [(origin_of(example.file), example.split) for example in each.examples]
        splits = Counter((origin.role, split) for origin, split in origins if origin)
        assert splits["hard", "train"] == splits["shadow", "train"] == 10
        assert min(splits["random", split] for split in ("train", "val", "test")) >= 1


def test_a_hard_pick_of_a_part_in_the_test_is_left_out(tmp_path):
    root = write_dataset(tmp_path / "data", plenty(15))
    history = History(root)
    setting = r"data.group_by=(p\d+)(?:-2)?\.png$"
    tested = history(setting).split("test")[0].path.stem
    (name,) = write_handout(root / "batch", [Item(write(tmp_path / f"{tested}-2.png", picture(1)), "hard")], [], "cvat")
    confirm(root / "batch", name, "cvat", [CRACK])
    (pick,) = (each for each in history(setting).examples if each.path.name == name)
    assert (pick.part, pick.split, pick.reason) == (tested, None, "split-leak")


def test_a_line_that_had_only_good_parts_gets_defects_to_validate_its_first_detector_on(tmp_path):
    history = History(write_dataset(tmp_path / "data", {f"g{row}": [] for row in range(15)}, write_voc))
    out, names = hand_out(tmp_path, roles=["hard"] * 12)
    for name in names:
        confirm(out, name, "labelme", [CRACK])
    first = history()
    assert not errors(first)
    assert Counter(each.split for each in first.examples if len(each.boxes)) == {"train": 9, "val": 3}
    assert [each.split for each in history().examples] == [each.split for each in first.examples]


def test_answers_are_boxes_rows_of_a_table_or_a_place_in_a_folder(tmp_path):
    out, names = hand_out(tmp_path, roles=["shadow"] * 4, prelabels=[()])
    write(out / "verdicts.csv", "file,verdict\n" + "".join(f"{name},\n" for name in names))
    assert read_answers(out, DataParams()) == {}
    edit_labelme(out, names[0], [CRACK])
    write(out / "verdicts.csv", f"file,verdict\n{names[0]},\n{names[1]},OK\n{names[3]},\n")
    (out / "NG").mkdir()
    (out / "images" / names[2]).rename(out / "NG" / names[2])
    keys = [key_of((tmp_path / f"line/{seed}.png").read_bytes()) for seed in (900, 901, 902)]
    answers = read_answers(out, DataParams(unlabelled="good"))
    assert [answers[key].is_bare for key in keys] == [False, True, True]
    assert [answers.pop(key).example.defect_classes(()) for key in keys] == [{"crack"}, set(), {"defect"}]
    assert answers == {}
    write(out / "verdicts.csv", f"file,verdict\n{names[1]},OK\n{names[3]},maybe\n")
    with pytest.raises(InputError, match="'maybe' is neither OK nor NG"):
        read_answers(out, DataParams())


def test_a_sheet_from_an_excel_with_semicolons_and_a_round_that_is_all_ng_are_read(tmp_path):
    out, names = hand_out(tmp_path, roles=["shadow"] * 2, prelabels=[()])
    blank = (out / "verdicts.csv").read_text()
    write(out / "verdicts.csv", "{};\r\n{};OK\r\n{};\r\n".format(*blank.splitlines()))
    assert [each.example.is_defective(()) for each in read_answers(out, DataParams()).values()] == [False]
    write(out / "verdicts.csv", blank)
    (out / "NG").mkdir()
    for name in names:
        (out / "images" / name).rename(out / "NG" / name)
    assert [each.example.is_defective(()) for each in read_answers(out, DataParams()).values()] == [True, True]


def test_a_label_for_folders_named_images_reviews_no_handout(tmp_path):
    out, _ = hand_out(tmp_path)
    write(out.parent / "images/own.png", picture(1))
    examples = validate(out.parent, load_params(None, ["data.folder_labels={images: good}"]), Ledger())[0].examples
    assert [each.file for each in examples if each.split] == ["images/own.png"]


def test_the_steps_name_the_classes_that_a_good_part_must_show(tmp_path):
    write_handout(tmp_path / "out", [Item(write(tmp_path / "a.png", picture(1)), "hard")], [], "cvat", ["screw"])
    assert "box round each screw" in (tmp_path / "out/README.md").read_text()


@settings(max_examples=10)
@given(
    st.text(max_size=300)
    | st.sampled_from(["../../x.png", "C:\\cam\\a.PNG", ".hidden", "a_df-random-0123456789ab.png"])
)
def test_any_name_gives_one_image_inside_the_handout_that_keeps_its_mark(tmp_path_factory, name):
    root = tmp_path_factory.mktemp("names")
    source = write(root / "a.png", picture(1)).rename(root / "no suffix")
    (handed,) = write_handout(root / "out", [Item(source, "hard", name, PROPOSED)], ["crack"], "labelme")
    assert f"images/{handed}" in list_files(root / "out")
    assert (root / "out/images" / handed).read_bytes() == source.read_bytes()
    assert origin_of(handed).role == "hard"
    confirm(root / "out", handed, "labelme", [CRACK])
    assert look(root / "out").boxes == {f"images/{handed}": [CRACK]}


def test_a_folder_that_holds_something_is_never_written_over(tmp_path):
    out, _ = hand_out(tmp_path)
    with pytest.raises(InputError, match="not an empty folder"):
        write_handout(out, [], [], "cvat")
