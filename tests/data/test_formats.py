import json
import re

import numpy as np
import pytest
from PIL import Image

from defectflow.data.dataset import Dataset
from defectflow.results import to_json
from defectflow.runtime.images import read_image
from tests.making import WRITERS, boxes_of, errors, found, picture, plenty, read, voc, write, write_coco, write_dataset

LABELS = {"a": [("crack", 12, 8, 36, 24), ("气孔", 48, 16, 72, 40)], "b": [], "c": [("crack", 0, 0, 96, 64)]}


@pytest.mark.parametrize("name", WRITERS)
def test_files_as_windows_saves_them(tmp_path, name):
    write_dataset(tmp_path, LABELS, WRITERS[name])
    for file in [file for file in tmp_path.rglob("*") if file.suffix in (".txt", ".xml", ".json")]:
        text = file.read_text().replace("\n", " \r\n\r\n")
        file.unlink()
        write(file.with_name(file.name.upper()), f"\ufeff{text}\r\n")
    assert boxes_of(read(tmp_path)) == LABELS


def one_image(root, label, content, **files):
    write(root / "a.png", picture(1))
    for name, text in {label: content, **files}.items():
        write(root / name, text)
    return read(root)


@pytest.mark.parametrize(
    "text",
    [
        "0 0,5 0,5 0,25 0,25",
        "0\t0.5\t0.5\t0.25\t0.25\r\n\r\n",
        "0.0 .5 5e-1 0.25 0.25 0.93",
        "0,0.5,0.5,0.25,0.25",
        "0, 0.5, 0.5, 0.25, 0.25",
        "0;0,5;0,5;0,25;0,25;\n;;;;",
        "Labels of line 3\nclass x y w h\n0 0.5 0.5 0.25 0.25",
        "0 0.375 0.375 0.625 0.375 0.5 0.625",
        "imagesource:camera\ngsd:1\n36 24 60 24 60 40 36 40 crack 0",
        "36,24,60,24,60,40,36,40,crack",
        "crack 36 24 60 24 60 40 36 40",
        "0 36 24 60 24 60 40 36 40",
        "36 24 60 24 60 40 36 40 0",
        "36 24 60 40 0",
    ],
)
def test_rows_as_people_write_them(tmp_path, text):
    dataset = one_image(tmp_path, "a.txt", text, **{"obj.names": "crack\n"})
    assert boxes_of(dataset) == {"a": [("crack", 36, 24, 60, 40)]}


@pytest.mark.parametrize(
    ("label", "content", "cause"),
    [
        ("a.txt", "0 0.5 0.5 0.2 0.2\n0 0.5 0.5", "line 2"),
        ("a.txt", "0 0.5 0.5 nan 0.2", "'nan' is not a number"),
        ("a.txt", "0 x y w h\n0 0.5 0.5 0.2 0.2\nbroken", "line"),
        ("a.txt", "7 0.5 0.5 0.2 0.2", "not the number of a class"),
        ("a.txt", "0 36 24 60 40", "YOLO needs fractions"),
        ("a.txt", "looks fine to me", "line 1"),
        ("a.txt", bytes(64), "not text"),
        ("a.xml", voc([("crack", 1, 1, 9, 9)])[:-20], "malformed"),
        ("a.xml", "", "malformed"),
        ("a.xml", voc([("", 1, 1, 9, 9)]), "class name is missing"),
        ("a.xml", "<a>" * 5000, "malformed"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"shapes": [{"label": "crack", "points": [[1]]}]}', "pairs"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_label_is_named_and_never_a_good_part(tmp_path, label, content, cause):
    write(tmp_path / "classes.txt", "crack")
    one_image(tmp_path, label, content)
    dataset = read(tmp_path, "data.unlabelled=good")
    (finding,) = found(dataset, "unreadable-label")
    assert label in finding.message and cause in finding.message
    assert dataset.examples[0].split is None


def test_entities_are_not_expanded(tmp_path):
    secret = write(tmp_path / "secret", "hidden")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    dataset = one_image(tmp_path / "d", "a.xml", doctype + voc([("NAME", 1, 1, 9, 9)]).replace("NAME", "&e;"))
    assert "entities are not expanded" in found(dataset, "unreadable-label")[0].message
    assert "hidden" not in json.dumps(to_json(dataset.summary()))


def test_no_path_is_followed_out_of_the_dataset(tmp_path):
    write(tmp_path / "outside.png", picture(9))
    root = write_dataset(tmp_path / "d", {"a": [], "b": []}, lambda *_: None)
    write_coco(root, {"a": [], "b": [], "../outside": [], str(tmp_path / "outside"): []})
    dataset = read(root)
    assert [part.file for part in dataset.examples] == ["images/a.png", "images/b.png"]
    assert len(found(dataset, "missing-image")) == 2


def test_one_class_in_three_encodings(tmp_path):
    text = voc([("气孔", 1, 1, 20, 20)])
    gbk = f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk")
    for index, content in enumerate([text, f"\ufeff{text}", gbk]):
        write(tmp_path / f"{index}.png", picture(index))
        write(tmp_path / f"{index}.xml", content)
    assert read(tmp_path).summary().classes == {"气孔": 3}


def test_odd_names_twin_names_and_clutter(tmp_path):
    labels = {"产线 1/缺陷0001.v2": "0", "lot1/images/x": "1", "lot2/images/x": "2"}
    for seed, (stem, label) in enumerate(labels.items()):
        write(tmp_path / f"{stem}.JPG", picture(seed))
        write(tmp_path / f"{stem.replace('images', 'labels')}.txt", f"{label} 0.5 0.5 0.2 0.2")
    for clutter in ("lot1/labels/._x.txt", "Thumbs.db", "__MACOSX/lot1/x.jpg"):
        write(tmp_path / clutter, b"\0\5\x16\7")
    assert {p.file: p.classes.tolist() for p in read(tmp_path).examples} == {f"{s}.JPG": [n] for s, n in labels.items()}


def test_an_orphan_label_does_not_go_to_a_namesake(tmp_path):
    write(tmp_path / "lot1/images/other.png", picture(1))
    write(tmp_path / "lot1/labels/x.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "lot2/images/x.png", picture(2))
    dataset = read(tmp_path)
    assert len(found(dataset, "unlabelled")) == 2
    assert found(dataset, "missing-image")[0].file == "lot1/labels/x.txt"


def test_a_bare_name_that_fits_two_images_stops(tmp_path):
    write(tmp_path / "a/x.png", picture(1))
    write(tmp_path / "b/x.png", picture(2))
    write_coco(tmp_path, {"x": []})
    assert "ambiguous-image" in errors(read(tmp_path))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_the_box_covers_the_mark_under_exif(tmp_path, orientation, frame):
    stored = np.zeros((32, 64), np.uint8)
    stored[:8, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=98)
    ys, xs = np.nonzero(read_image(tmp_path / "a.jpg")[..., 0] > 128)
    mark = ("mark", xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)
    write(tmp_path / "a.xml", voc([("mark", 0, 0, 16, 8)], (64, 32)) if frame == "stored" else voc([mark], (32, 64)))
    dataset = read(tmp_path)
    assert boxes_of(dataset) == {"a": [mark]}
    assert (dataset.examples[0].width, dataset.examples[0].height) == (32, 64)
    assert not found(dataset, "wrong-size")


@pytest.mark.parametrize(
    ("shape", "corners"),
    [
        ('<box label="x" xtl="20" ytl="28" xbr="70" ybr="33" rotation="90"/>', (42.5, 5.5, 47.5, 55.5)),
        ('<polygon label="x" points="5,6;20,9;11,30"/>', (5, 6, 20, 30)),
        ('<polyline label="x" points="5,6;20,6"/>', (5, 5, 20, 7)),
        ('<ellipse label="x" cx="30" cy="30" rx="10" ry="4" rotation="90"/>', (26, 20, 34, 40)),
        ('<mask label="x" left="3" top="4" width="5" height="6"/>', (3, 4, 8, 10)),
        ({"shape_type": "circle", "points": [[30, 30], [33, 34]]}, (25, 25, 35, 35)),
        ({"shape_type": "line", "points": [[10, 5], [10, 40]]}, (9, 5, 11, 40)),
        ({"shape_type": "rectangle", "points": [[40, 30], [10, 5]]}, (10, 5, 40, 30)),
        ({"points": [[5, 6], [20, 9], [11, 30]]}, (5, 6, 20, 30)),
    ],
)
def test_shapes_become_their_enclosing_boxes(tmp_path, shape, corners):
    if isinstance(shape, str):
        dataset = one_image(tmp_path, "job.xml", f'<annotations><image name="a.png">{shape}</image></annotations>')
    else:
        dataset = one_image(tmp_path, "a.json", json.dumps({"shapes": [{"label": "x", **shape}]}))
    assert boxes_of(dataset) == {"a": [("x", *corners)]}


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({}, "1"),
        ({"data.yaml": "names: [yes, no]"}, "no"),
        ({"cfg/set.YML": "Names:\n  1: dent\n  0: crack"}, "dent"),
        ({"data.yaml": "names: [crack, dent]", "classes.txt": "Crack\n"}, "dent"),
    ],
)
def test_class_lists(tmp_path, files, name):
    assert one_image(tmp_path, "a.txt", "1 0.5 0.5 0.2 0.2", **files).summary().classes == {name: 1}


def test_class_lists_that_disagree_stop(tmp_path):
    dataset = one_image(tmp_path, "a.txt", "0 .5 .5 .2 .2", **{"data.yaml": "names: [a, b]", "classes.txt": "b\na"})
    assert re.search("classes.txt.*data.yaml", found(dataset, "unreadable-annotations")[0].message)


def test_rival_annotations_stop_until_one_is_chosen(tmp_path):
    write_dataset(tmp_path, plenty())
    WRITERS["yolo"](tmp_path, plenty())
    assert not errors(read(tmp_path)), "two formats that agree are no rivals"
    write(tmp_path / "labels/p0.txt", "")
    assert "data.annotations" in found(read(tmp_path), "rival-annotations")[0].message
    assert boxes_of(read(tmp_path, "data.annotations=yolo"))["p0"] == []
    assert boxes_of(read(tmp_path, "data.annotations=annotations/")) == plenty()


def test_a_truncated_coco_file_never_makes_good_parts(tmp_path):
    write_dataset(tmp_path, plenty(), write_coco)
    write(tmp_path / "coco.json", (tmp_path / "coco.json").read_text()[:-30])
    assert "unreadable-annotations" in errors(read(tmp_path, "data.unlabelled=good"))


def test_the_converted_file_reads_back(tmp_path):
    write_dataset(tmp_path, plenty())
    (tmp_path / "Annotations/p0.xml").unlink()
    dataset = read(tmp_path, "data.unlabelled=skip")
    dataset.save(tmp_path / "out.json")
    for again in (Dataset.load(tmp_path / "out.json", tmp_path), read(tmp_path, "data.annotations=coco")):
        assert boxes_of(again) == boxes_of(dataset)
        assert [part.split for part in again.examples] == [part.split for part in dataset.examples]


def test_a_broken_yaml_stops_only_if_it_may_be_the_class_list(tmp_path):
    write_dataset(tmp_path, plenty(), WRITERS["yolo"])
    write(tmp_path / "camera.yaml", "%YAML:1.0\nfocus: 3")
    assert [finding.rule for finding in read(tmp_path).findings] == ["unreadable-config"]
    (tmp_path / "classes.txt").unlink()
    assert errors(read(tmp_path)) == {"unreadable-annotations"}


def test_leftovers_do_not_hide_the_labels(tmp_path):
    write_dataset(tmp_path / "yolo", plenty(), WRITERS["yolo"])
    write(tmp_path / "yolo/labels/preview.png", picture(1))
    assert boxes_of(read(tmp_path / "yolo")) == plenty()

    labels = write_dataset(tmp_path / "coco", plenty(), write_coco) / "coco.json"
    document = json.loads(labels.read_text())
    document["annotations"].append(document["annotations"][0] | {"id": 99, "image_id": 77})
    write(labels, json.dumps(document))
    dataset = read(tmp_path / "coco")
    assert boxes_of(dataset) == plenty() and "image id 77" in found(dataset, "missing-image")[0].message
