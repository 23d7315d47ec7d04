"""The cache changes how long validation takes, and never what it finds."""

import os
import random

import numpy as np
import pytest

from defectflow.data import cache
from defectflow.data.splits import copies
from tests.making import boxes_of, found, picture, plenty, read, voc, write, write_dataset


def rewrite_unnoticed(path, content):
    """Write other bytes of the same length, and put the file's times back."""
    before = path.stat()
    write(path, content)
    assert path.stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def outcome(root):
    dataset = read(root)
    return dataset.findings, boxes_of(dataset), [(e.file, e.digest, e.group, e.split) for e in dataset.examples]


@pytest.mark.parametrize("seed", range(2))
def test_after_any_edits_a_used_cache_gives_what_an_empty_one_does(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    root = write_dataset(tmp_path / "data", plenty(12))
    images = root / "images"
    labels = root / "Annotations"

    def swap(first, second):
        first.rename(tmp_path / "spare")
        second.rename(first)
        (tmp_path / "spare").rename(second)

    edits = [
        lambda a, b: write(images / f"{a}.png", np.fliplr(picture(list(b.encode())))),
        lambda a, b: write(images / f"{a}.png", (images / f"{b}.png").read_bytes()),
        lambda a, b: write(images / f"{a}.png", (images / f"{a}.png").read_bytes()[:-40]),
        lambda a, b: write(images / f"new{a}.png", np.flipud(picture(list(b.encode())))),
        lambda a, b: swap(images / f"{a}.png", images / f"{b}.png"),
        lambda a, b: swap(labels / f"{a}.xml", labels / f"{b}.xml"),
        lambda a, b: write(labels / f"{a}.xml", voc([(b, 1, 2, 300, 40)])),
        lambda a, b: rewrite_unnoticed(labels / f"{a}.xml", (labels / f"{a}.xml").read_text().replace("96", "69")),
    ]
    monkeypatch.setenv("DEFECTFLOW_CACHE", str(tmp_path / "used"))
    earlier = outcome(root)
    for step in range(2):
        for edit in chance.sample(edits, 6):
            edit(*chance.sample(sorted(plenty(12)), 2))
        monkeypatch.setenv("DEFECTFLOW_CACHE", str(tmp_path / "used"))
        used = outcome(root)
        monkeypatch.setenv("DEFECTFLOW_CACHE", str(tmp_path / f"empty{step}"))
        assert outcome(root) == used != earlier
        earlier = used


def test_an_edit_that_keeps_a_files_size_and_time_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED", 0)
    image = write(tmp_path / "a.bmp", picture(0, 400, 300))
    label = write(tmp_path / "a.xml", voc([("crack", 1, 2, 30, 40)], (400, 300)) + " " * 2**16)
    (before,) = read(tmp_path).examples
    rewrite_unnoticed(image, picture(1, 400, 300))
    rewrite_unnoticed(label, label.read_text().replace("crack", "stain"))
    (after,) = read(tmp_path).examples
    assert after.digest != before.digest and after.classes.tolist() == ["stain"]


def test_nothing_is_decoded_or_compared_twice(tmp_path, monkeypatch):
    write(tmp_path / "a.png", picture(0))
    write(tmp_path / "b.png", np.fliplr(picture(0)))
    assert found(read(tmp_path, "data.unlabelled=good"), "near-copies")
    monkeypatch.delattr("defectflow.data.probe.read_image")
    monkeypatch.delattr(copies, "compare")
    assert found(read(tmp_path, "data.unlabelled=good"), "near-copies")


def test_a_cache_that_is_damaged_or_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    root = write_dataset(tmp_path / "data", plenty(3))
    for folder in (write(tmp_path / "damaged/results.sqlite", "x" * 999).parent, write(tmp_path / "file", "") / "in"):
        monkeypatch.setenv("DEFECTFLOW_CACHE", str(folder))
        assert boxes_of(read(root)) == plenty(3)
