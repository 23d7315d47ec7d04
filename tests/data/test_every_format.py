"""What must hold in every label format."""

import json
import random
import re

import pytest

from tests.data.labelling import CRACK, DENT, EVERY_WRITER, coco, look, result, task
from tests.making import errors, found, picture, plenty, read, voc, write, write_dataset

TEXTS = (".txt", ".xml", ".json", ".csv", ".tsv")


def random_labels(chance):
    """Boxes that do not touch, since a mask could not tell those apart."""
    labels = {}
    for index in range(4):
        lefts = chance.sample([0, 32, 64], chance.randint(index == 0, 3))
        labels[f"part{index}"] = sorted(
            (
                chance.choice(["crack", "cold lap", "气孔", 'a&b<c>"d']),
                *(left + chance.randint(0, 14), chance.randint(0, 30)),
                *(left + chance.randint(16, 30), chance.randint(32, 64)),
            )
            for left in lefts
        )
    return labels


def by_path(labels):
    return {f"images/{stem}.png": boxes for stem, boxes in labels.items()}


@pytest.mark.parametrize("name", EVERY_WRITER)
def test_a_random_dataset_reads_back_the_same(tmp_path, name):
    for seed in range(3):
        labels = random_labels(random.Random(seed))
        seen = look(write_dataset(tmp_path / str(seed), labels, EVERY_WRITER[name]))
        assert (seen.boxes, seen.photos, seen.complaints) == (by_path(labels), list(by_path(labels)), "")


def _garbled(data, chance):
    words = list(re.finditer(rb"[A-Za-z_]+|\d+", data))
    word = chance.choice(words)
    return chance.choice(
        [
            data[: chance.randrange(1, len(data))],
            chance.randbytes(len(data)),
            b"see the lab's notebook",
            *[data[: word.start()] + b"zq" + data[word.end() :]] * 4,
        ]
    )


@pytest.mark.parametrize("name", EVERY_WRITER)
def test_a_removed_or_garbled_label_never_makes_a_good_part_in_silence(tmp_path, name):
    chance = random.Random(name)
    labels = random_labels(chance)
    write_dataset(tmp_path, labels, EVERY_WRITER[name])
    defective = {file for file, boxes in by_path(labels).items() if boxes}
    photos = {tmp_path / file for file in by_path(labels)}
    files = sorted(file for file in tmp_path.rglob("*.*") if file not in photos and file.stat().st_size)
    for attempt in range(8):
        file = chance.choice(files)
        data = file.read_bytes()
        if attempt:
            file.write_bytes(_garbled(data, chance))
        else:
            file.unlink()
        seen = look(tmp_path)
        good = {photo for photo, boxes in seen.boxes.items() if not boxes and photo not in seen.tags}
        assert not good & defective, file.read_bytes()
        # Without a label, an image stops the run, unless the user calls such images good. Then a file must be named.
        assert not attempt or seen.complaints or defective <= seen.boxes.keys() or file.suffix in (".csv", ".tsv")
        file.write_bytes(data)


@pytest.mark.parametrize("name", sorted(EVERY_WRITER.keys() - {"excel"}))
def test_other_encodings_and_line_ends(tmp_path, name):
    labels = {"a": [("Lötfehler", *CRACK[1:]), ("éclat", *DENT[1:])], "b": []}
    write_dataset(tmp_path, labels, EVERY_WRITER[name])
    texts = {file: file.read_text("utf-8") for file in tmp_path.rglob("*") if file.suffix in TEXTS}
    for encoding, line_end in [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]:
        for file, text in texts.items():
            file.write_bytes(text.replace("\n", line_end).encode(encoding))
        assert look(tmp_path).boxes == by_path(labels), encoding


@pytest.mark.parametrize(("name", "encoding"), [("Soë Dâlä-Taçnîré", "utf-8"), ("气孔", "gbk"), ("Öl", "cp1252")])
def test_a_short_file_is_decoded_rightly(tmp_path, name, encoding):
    text = f"file,defect\na.png,{name}"
    assert look(tmp_path, {"a.png": 1, "t.csv": text.encode(encoding)}).tags == {"a.png": [name]}


def test_a_file_that_is_not_understood_stops_only_if_an_image_has_no_label(tmp_path):
    write_dataset(tmp_path, plenty())
    write(tmp_path / "lot2/labels.mat", b"MATLAB 5.0")
    dataset = read(tmp_path, "data.unlabelled=good")
    assert [finding.file for finding in found(dataset, "unknown-file")] == ["lot2/labels.mat"] and not errors(dataset)

    write(tmp_path / "lot2/new.png", picture(1))
    assert errors(read(tmp_path, "data.unlabelled=good")) == {"unreadable-annotations"}
    assert not errors(read(tmp_path, "data.unlabelled=skip"))
    (unlabelled,) = found(read(tmp_path), "unlabelled")
    assert "labels.mat" in unlabelled.message and "good" not in unlabelled.message


def test_an_image_that_a_file_refers_to_is_never_assumed_good(tmp_path):
    files = {"a.png": 1, "a.npy": b"\x93NUMPY", "b.png": 2, "tasks.json": [task("b.png", was_cancelled=True)]}
    look(tmp_path, files | {"c.png": 3, "ok/d.png": 4, "ok/d.txt": "exposure=3"})
    dataset = read(tmp_path, "data.unlabelled=good")
    unusable = [part.file for part in dataset.examples if part.reason == "unreadable-label"]
    assert unusable == ["a.png", "b.png"]
    assert [finding.file for finding in found(dataset, "unknown-file")] == ["ok/d.txt"]


def test_a_choice_is_kept_as_the_verdict_of_a_converted_image(tmp_path):
    choices = {"a.png": "crack", "b.png": "OK"}
    tasks = [task(file, result("choices", choices=[word])) for file, word in choices.items()]
    look(tmp_path, {"a.png": 1, "b.png": 2, "tasks.json": tasks})
    read(tmp_path).save(tmp_path / "out.json")
    assert [image["verdict"] for image in json.loads((tmp_path / "out.json").read_bytes())["images"]] == ["NG", "OK"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("export.json", b"PK\3\4\0\0\x08\0", "ZIP"),
        ("export.zip", b"PK\3\4", "unpack"),
        ("via.json", '{"a.png": {"regions": []}}', "no format"),
        ("labels.xml", "<annotations><file name='a.png'/></annotations>", "no format"),
        ("labels.yaml", "a.png: crack", "no classes"),
        ("labels.xls", b"\xd0\xcf", ".xlsx"),
        ("labels.csv", "a.png,1,2,30,40,crack", "names its columns"),
        ("defective.txt", "a.png", "no list of a split"),
        ("labels.txt", "a.png,1", "lists images"),
        ("train.txt", "a.png 1", "what follows"),
        ("coco.json", coco(["x.png", "y.png", "z.png"], []), "fit no image"),
    ],
)
def test_what_is_not_understood_is_named_with_the_cause(tmp_path, name, content, cause):
    assert cause in look(tmp_path, {"a.png": 1, name: content}).tables.unread.files[name]


def test_clutter_draws_no_finding(tmp_path):
    clutter = ["README.txt", "LICENSE", "train.py", "labels.cache", "~$boxes.xlsx", "ImageSets/Main/crack_val.txt"]
    results = [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}]
    files = {"a.png": 1, "a.xml": voc([CRACK]), "results.json": results} | dict.fromkeys(clutter, "a 1")
    seen = look(tmp_path, files)
    assert (seen.boxes, seen.complaints) == ({"a.png": [CRACK]}, "")


BOX = {"bbox": [12, 8, 24, 16]}


@pytest.mark.parametrize(
    ("namesake", "files"),
    [
        ("ok/1.png", {"ng/2.png": 2, "c.json": coco(["ng/1.png"], [BOX])}),
        ("ok/1.png", {"c.json": coco(["ng/1.png"], [BOX])}),
        ("lot2/images/1.png", {"c.json": coco(["lot1/images/1.png"], [BOX])}),
        ("free/1.png", {"dent/2.png": 2, "c.json": coco(["crack/1.png", "dent/2.png"], [BOX])}),
        ("valid/1.png", {"train/2.png": 2, "train/c.json": coco(["1.png"], [BOX])}),
        ("val/1.png", {"train/2.png": 2, "instances_train.json": coco(["1.png"], [BOX])}),
        ("ok/1.png", {"ng/1.xml": voc([CRACK], filename="1.png")}),
        ("lot2/1.png", {"lot1/1.txt": "0 0.5 0.5 0.2 0.2"}),
        ("ok/1.png", {"t.csv": "file,verdict\nng/1.png,NG"}),
        ("ok/1.png", {"t.json": [task("/data/local-files/?d=ng/1.png")]}),
    ],
)
def test_a_label_for_a_missing_image_never_lands_on_its_namesake(tmp_path, namesake, files):
    seen = look(tmp_path, {namesake: 1, **files})
    assert namesake not in seen.boxes and "missing-image" in seen.complaints


@pytest.mark.parametrize("written", ["C:\\test\\export\\1.png", "JPEGImages/1.jpg", "1", "/mnt/test/images/1.png"])
def test_a_dead_path_still_finds_its_image(tmp_path, written):
    assert look(tmp_path, {"train/1.png": 1, "c.json": coco([written], [BOX])}).boxes == {"train/1.png": [CRACK]}
