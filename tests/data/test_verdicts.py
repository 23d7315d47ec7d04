"""Parts that have a verdict and no box: from folders and tags, through the splits, and from version to version."""

import json
import re
import shutil
from collections import Counter

import pytest

from defectflow.data.dataset import Dataset
from defectflow.data.verdicts import verdict_named
from tests.making import History, errors, found, picture, read, voc, write

CRACK = ("crack", 10, 10, 40, 30)


def sort(root, counts):
    """Fill each folder with that many photos, all different."""
    for folder, count in counts.items():
        for index in range(count):
            write(root / f"{folder}/{index}.png", picture([index, *folder.encode()]))
    return root


def tag(root, tags):
    """Give each photo its tags, in one CVAT file."""
    images = "".join(
        f'<image name="{file}">' + "".join(f'<tag label="{name}"/>' for name in names) + "</image>"
        for file, names in tags.items()
    )
    write(root / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")


def defects(dataset):
    """The defect classes of the photos in use, by folder."""
    by_folder = {}
    for example in dataset.examples:
        if example.split:
            classes = "+".join(sorted(example.defect_classes(dataset.good_classes)))
            by_folder.setdefault(example.file.rpartition("/")[0], set()).add(classes)
    return by_folder


def spread(dataset, wanted):
    return Counter(example.split for example in dataset.examples if wanted(example))


def test_only_plain_words_are_verdicts():
    assert {verdict_named(word) for word in ("good", "OK", "Normal", "good_parts", "NoDefect", "i.O.", "良品")} == {
        "OK"
    }
    assert {verdict_named(word) for word in ("defective", "NG", "bad", "anomaly", "NotOK", "n.i.O.", "NG images")} == {
        "NG"
    }
    assert {verdict_named(word) for word in ("ok_front", "goods", "ring", "crack", "")} == {None}


def test_ok_and_ng_folders_with_some_boxes_are_split_in_strata_and_saved(tmp_path):
    root = sort(tmp_path / "data", {"OK": 10, "NG": 20})
    for index in range(10):
        write(root / f"NG/{index}.xml", voc([CRACK]))
    write(root / "NG/10.xml", voc([]))
    dataset = read(root)
    assert not errors(dataset)
    assert defects(dataset) == {"OK": {""}, "NG": {"crack", "defect"}}
    for kind in (lambda e: e.tags, lambda e: len(e.boxes), lambda e: not e.is_defective(())):
        assert spread(dataset, kind) == {"train": 6, "val": 2, "test": 2}
    assert [finding.file for finding in found(dataset, "defective-without-box")] == ["NG/10.png"]
    assert (dataset.summary().good_images, dataset.summary().unboxed) == (10, {"defect": 10})

    dataset.save(tmp_path / "out.json")
    images = json.loads((tmp_path / "out.json").read_bytes())["images"]
    assert all(image["verdict"] == image["file_name"][:2] for image in images)
    assert [e.tags for e in Dataset.load(tmp_path / "out.json", root).examples] == [e.tags for e in dataset.examples]


@pytest.mark.parametrize(
    "wanted",
    [
        {"a/ok_front": {""}, "a/def_front": {"defect"}},
        {"good": {""}, "scratch": {"scratch"}},
        {"good": {""}, "good/def_2": {"defect"}},
    ],
)
def test_other_folders_are_never_taken_for_good_and_the_setting_shown_works(tmp_path, wanted):
    sort(tmp_path, dict.fromkeys(wanted, 5))
    unasked = read(tmp_path, "data.unlabelled=good")
    assert all(wanted[folder] == {""} for folder in defects(unasked))
    assert errors(unasked) == {"unlabelled-folder"}
    setting = re.search(r"data\.folder_labels=\{.*\}", found(read(tmp_path), "unlabelled-folder")[0].message)[0]
    dataset = read(tmp_path, setting)
    assert not errors(dataset) and defects(dataset) == wanted


def test_a_folder_that_only_sounds_like_a_verdict_gives_none(tmp_path):
    for name, counts in {"title": {"defects/images": 4}, "lighting": {"normal": 4, "dark": 1}}.items():
        root = sort(tmp_path / name, counts)
        write(root / f"{next(iter(counts))}/0.xml", voc([CRACK]))
        assert read(root).summary().left_out == {"unlabelled": sum(counts.values()) - 1}


def test_a_defect_found_in_a_good_folder_makes_only_its_own_part_ng(tmp_path):
    history = History(sort(tmp_path / "data", {"good": 12}))
    label = write(history.root / "good/0.xml", voc([CRACK]))
    assert history().summary().good_images == 11
    label.unlink()
    assert [finding.file for finding in found(history(), "lost-label")] == ["good/0.png"]


def test_photos_with_no_label_are_good_only_if_the_user_says_so(tmp_path):
    sort(tmp_path, {"photos": 10})
    assert errors(read(tmp_path)) == {"unlabelled"}
    dataset = read(tmp_path, "data.unlabelled=good")
    assert not errors(dataset)
    assert dataset.summary().splits == {"train": 6, "val": 2, "test": 2}
    assert found(dataset, "no-defective-parts") and "about 22" in found(dataset, "few-good-parts")[0].message


def test_mvtecs_split_is_kept_and_validation_is_made_of_its_good_parts(tmp_path):
    dataset = read(sort(tmp_path, {"nut/train/good": 12, "nut/test/good": 2, "nut/test/bent": 3}))
    assert not errors(dataset)
    assert defects(dataset)["nut/test/bent"] == {"bent"}
    assert spread(dataset, lambda e: not e.tags) == {"train": 9, "val": 3, "test": 2}
    assert spread(dataset, lambda e: e.tags) == {"test": 3}
    write(tmp_path / "nut/train/good/copy.png", picture([0, *b"nut/test/good"])[::-1])
    leaking = read(tmp_path).summary()
    assert leaking.splits["test"] == 5 and leaking.left_out == {"split-leak": 1}


def test_a_handful_of_defects_goes_to_the_test_and_later_ones_to_training(tmp_path):
    history = History(sort(tmp_path / "data", {"ok": 30, "ng": 4}))
    assert spread(history(), lambda e: e.tags) == {"test": 4}
    sort(history.root, {"ng": 20})
    assert spread(history(), lambda e: e.tags) == {"train": 12, "val": 4, "test": 4}


def test_changed_verdicts_stop_a_run_but_boxes_and_settings_do_not(tmp_path):
    history = History(sort(tmp_path / "data", {"a": 10, "b": 10}))
    assert not errors(history("data.folder_labels={a: good, b: dent}"))
    setting = "data.folder_labels={a: good, b: ng}"
    assert not errors(history(setting))
    for index in range(5):
        write(history.root / f"b/{index}.xml", voc([CRACK]))
    assert not errors(history(setting))

    for index in range(5, 10):
        shutil.move(history.root / f"b/{index}.png", history.root / f"a/moved{index}.png")
    (finding,) = found(history(setting, "data.max_drop=1"), "changed-labels")
    assert "Verdicts: 5 from defect to good" in finding.message
    assert not errors(history(setting, finding.message.split()[-1]))


def test_tags_are_verdicts_or_classes(tmp_path):
    sort(tmp_path, dict.fromkeys("abcde", 1))
    tags = {"a": ["OK"], "b": ["NG"], "c": ["night"], "d": ["ok", "night"], "e": ["good", "bad"]}
    tag(tmp_path, {f"{folder}/0.png": names for folder, names in tags.items()})
    dataset = read(tmp_path)
    assert defects(dataset) == {"a": {""}, "b": {"defect"}, "c": {"night"}}
    assert [finding.file for finding in found(dataset, "conflicting-verdicts")] == ["d/0.png", "e/0.png"]
    assert "data.classes" in found(dataset, "unknown-tag")[0].message
    assert defects(read(tmp_path, "data.classes={night: null}")) == {"a": {""}, "b": {"defect"}, "c": {""}, "d": {""}}
