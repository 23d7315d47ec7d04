from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from defectflow.data.splits import copies
from tests.making import History, errors, found, picture, plenty, read, voc, write, write_coco, write_dataset, write_voc

CRACK = [("crack", 10, 10, 40, 30)]
COPIES = {
    "flipped.png": lambda image: image[:, ::-1],
    "turned.png": np.rot90,
    "tilted.png": lambda image: cv2.warpAffine(image, cv2.getRotationMatrix2D((47.5, 31.5), 6, 1), (96, 64)),
    "bright.png": lambda image: cv2.convertScaleAbs(image, alpha=1.3),
    "large.png": lambda image: cv2.resize(image, None, fx=1.7, fy=1.7),
    "encoded.jpg": lambda image: image,
}


def splits(dataset):
    return {part.path.stem: part.split for part in dataset.examples}


def lists(root, **members):
    for split, stems in members.items():
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(stems))


def test_automatic_splits_are_stratified(tmp_path):
    labels = plenty(60) | {f"r{index}": [("rare", 1, 1, 9, 9), *CRACK] for index in range(5)}
    dataset = read(write_dataset(tmp_path, labels), "data.split=6:2:2")
    counts = Counter((part.split, "".join(part.classes[:1])) for part in dataset.examples)
    for split, share in {"train": 3, "val": 1, "test": 1}.items():
        assert [counts[split, name] for name in ("crack", "dent", "", "rare")] == [4 * share] * 3 + [share]


@pytest.mark.parametrize("style", ["lists", "darknet", "folders", "coco", "yaml"])
def test_declared_splits_are_kept(tmp_path, style):
    wanted = {stem: ("train", "val", "test")[index // 3 % 3] for index, stem in enumerate(plenty(18))}
    members = {split: [stem for stem in wanted if wanted[stem] == split] for split in ("train", "val", "test")}
    folders = {"folders": ["Training", "valid", "test2017"], "yaml": "abc"}.get(style, ["all"] * 3)
    for (split, stems), folder in zip(members.items(), folders, strict=True):
        labels = {stem: plenty(18)[stem] for stem in stems}
        write_dataset(tmp_path / folder, labels, write_voc if style != "coco" else lambda *_: None)
        if style == "coco":
            write_coco(tmp_path, labels, f"instances_{split}2017.json")
        if style == "darknet":
            write(tmp_path / f"{split}.txt", "\n".join(f"C:\\gone\\{stem}.PNG" for stem in stems))
    if style == "lists":
        lists(tmp_path, trainval=members["train"] + members["val"], val=members["val"], test=members["test"])
    if style == "yaml":
        write(tmp_path / "data.yaml", "train: /gone/a/images\nval: ../b/images\ntest: c")
    assert splits(read(tmp_path)) == wanted


def test_a_missing_split_is_made_from_training_and_then_stays(tmp_path):
    version = History(write_dataset(tmp_path / "data", plenty(48)))
    stems = list(plenty(60))
    lists(version.root, train=stems[6:48], val=stems[:6])
    first = splits(version())
    assert [stem for stem in stems if first.get(stem) == "val"] == stems[:6]
    assert Counter(first.values())["test"] in range(9, 13)
    write_dataset(version.root, plenty(60))
    lists(version.root, train=stems[6:], val=stems[:6])
    assert first.items() <= splits(version()).items()


@settings(max_examples=5)
@given(st.lists(st.integers(1, 12), min_size=2, max_size=3), st.integers(0, 1000))
def test_adding_or_renaming_never_moves_an_image(tmp_path_factory, additions, start):
    version = History(write_dataset(tmp_path_factory.mktemp("grow") / "data", plenty(15, start)))
    known, total = {part.digest: part.split for part in version().examples}, 15
    for count in additions:
        write_dataset(version.root, plenty(count, start + total))
        total += count
        for file in list(version.root.rglob("*.*")):
            file.rename(file.with_name(f"x{file.name}"))
        now = {part.digest: part.split for part in version().examples}
        assert known.items() <= now.items() and len(now) == total and None not in now.values()
        known = now


def test_a_part_stays_in_its_split_for_ever(tmp_path):
    def frames(parts, shots):
        return {f"part{part}_{shot}": CRACK for part in parts for shot in shots}

    def homes(dataset):
        return {(part.part, part.split) for part in dataset.examples}

    version, setting = (
        History(write_dataset(tmp_path / "data", frames(range(10), range(10)))),
        r"data.group_by=part(\d+)_",
    )
    first = homes(version(setting))
    assert len(first) == 10
    for file in list(version.root.rglob("*.*")):
        file.unlink()
    write_dataset(version.root, frames(range(14), range(10, 20)))
    second = homes(version(setting))
    assert first <= second and len(second) == 14


def test_a_group_by_that_matches_nothing_stops(tmp_path):
    assert errors(read(write_dataset(tmp_path, plenty()), "data.group_by=lot[0-9]+")) == {"group-by"}


def test_copies_form_one_group_and_the_test_split_wins(tmp_path):
    stems = list(plenty())
    write_dataset(tmp_path, plenty())
    for name, change in COPIES.items():
        write(tmp_path / "images" / name, np.ascontiguousarray(change(picture(list(b"p0")))))
    copies = [name.split(".")[0] for name in COPIES]
    write_voc(tmp_path, dict.fromkeys(copies, CRACK))
    lists(tmp_path, train=stems[12:] + copies[1:], val=stems[6:12] + copies[:1], test=stems[:6])
    dataset = read(tmp_path)
    assert {part.path.stem for part in dataset.examples if part.reason == "split-leak"} == set(copies)
    assert splits(dataset)["p0"] == "test"
    assert len({part.group for part in dataset.examples}) == 30
    assert not errors(dataset)


def test_roboflow_siblings_can_empty_the_training_split(tmp_path):
    for index, split in enumerate(["train", "valid", "test"]):
        write_dataset(tmp_path / split, {f"photo{n}_jpg.rf.{index}f": CRACK for n in range(3)})
    assert "copies of, or show the same parts" in found(read(tmp_path), "empty-split")[0].message


@pytest.mark.parametrize("marked", [True, False])
def test_parts_on_one_fixture_are_not_copies(tmp_path, marked):
    random = np.random.default_rng(0)
    for index in range(12 if marked else 60):
        image = picture(0, 192, 128) + random.normal(0, 6, (128, 192))
        if marked:
            image[44:84, 66:126] = picture(index + 1, 60, 40)
        write(tmp_path / f"{index}.png", image.clip(0, 255).astype(np.uint8))
        write(tmp_path / f"{index}.xml", voc(CRACK, (192, 128)))
    dataset = read(tmp_path)
    assert len({part.group for part in dataset.examples}) == len(dataset.examples)


def test_a_defect_too_small_for_the_thumbnail_does_not_join_a_whole_product(tmp_path):
    for index in range(40):
        image = picture(0, 768, 512)
        image[100:102, 100 + 10 * index : 102 + 10 * index] = 0
        write(tmp_path / f"{index}.png", image)
        write(tmp_path / f"{index}.xml", voc(CRACK, (768, 512)))
    assert read(tmp_path).summary().splits == {"train": 24, "val": 8, "test": 8}


def test_any_handful_of_unlike_thumbnails_has_no_copies():
    for seed in range(60):
        assert copies.find_copies([picture([seed, row], 64, 64) for row in range(seed % 10)]) == []


def test_copies_are_the_same_when_they_are_sought_on_another_core(monkeypatch):
    thumbnails = {str(seed): picture(seed, 64, 64) for seed in range(5)} | {"flip": np.fliplr(picture(3, 64, 64))}
    monkeypatch.setattr(copies, "_WORTH_A_PROCESS", 2)
    assert copies.seek_copies(thumbnails).result() == [{"3", "flip"}]
