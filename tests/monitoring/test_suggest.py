"""Which images `suggest` picks. The model here scores an image by its brightest value."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from defectflow.config.data import DataParams
from defectflow.data.learned import Learned
from defectflow.data.probe import probe_images
from defectflow.data.splits.likeness import thumbnail
from defectflow.errors import InputError
from defectflow.monitoring.selection.assessment import NEW, Assessment, Lesson
from defectflow.monitoring.selection.choice import choose
from defectflow.monitoring.selection.pool import Photo, read_pool
from defectflow.monitoring.selection.suggesting import suggest
from defectflow.recording.entries import Entry, Origin
from defectflow.recording.writer import Writer
from defectflow.results.suggestions import Prelabel
from defectflow.runtime import Detections, Inspector
from tests.data.test_splits import COPIES
from tests.making import picture, write
from tests.runtime.small_model import write_small_model


@pytest.fixture
def model(tmp_path):
    return write_small_model(tmp_path / "model")


def scoring(score, seed):
    return cv2.normalize(picture(seed, 96, 96), None, 0, round(255 * score), cv2.NORM_MINMAX)


def suggested(model, source, count, most=1000):
    out = model.parent / "out"
    shutil.rmtree(out, ignore_errors=True)
    return suggest(model, read_pool(source, most), out, count, "labelme")


def assessed(seed, *lessons, look=None, pixels=None, top_score=0.0):
    small = thumbnail(cv2.cvtColor(picture(seed) if pixels is None else pixels, cv2.COLOR_GRAY2RGB))
    look = np.random.default_rng(seed if look is None else look).normal(size=20).astype(np.float32)
    taught = [Lesson(topic, worth, topic) for topic, worth in lessons]
    return Assessment(Photo(None, str(seed)), str(seed), small, look, Detections.none(), top_score, taught)


def hard(pool, count):
    """The names of the hard picks, where no image may be drawn at random."""
    pool = [replace(image, photo=replace(image.photo, is_typical=False)) for image in pool]
    return [int(pick.image.photo.name) for pick in choose(pool, count, "")]


def test_doubtful_images_are_picked_before_sure_ones_and_each_says_why(model, tmp_path):
    for seed in range(40):
        kind, score = (("doubtful", 0.58), ("sure", 1), ("good", 0.08), ("good", 0.08))[seed % 4]
        write(tmp_path / f"line/{kind}/{seed}.png", scoring(score, seed))
    result = suggested(model, tmp_path / "line", 5)
    assert [pick.role for pick in result.picks] == ["hard"] * 4 + ["random"]
    for pick in result.picks[:4]:
        assert pick.source.parent.name == "doubtful"
        (prelabel,) = pick.prelabels
        assert prelabel == Prelabel("dent", (0, 0, 24, 24), pytest.approx(0.55, abs=0.05))
        assert pick.reasons == [f"Doubtful: dent with a score of {prelabel.score:.2f}, and a threshold of 0.50."]
        assert (result.folder / pick.file).read_bytes() == pick.source.read_bytes()
    assert suggested(model, tmp_path / "line", 5) == result


def test_no_two_picks_are_copies_however_they_were_changed(model, tmp_path):
    for seed in range(3):
        for name, change in (COPIES | {"same.png": np.copy, "same.bmp": np.copy}).items():
            write(tmp_path / f"line/{seed}/{name}", np.ascontiguousarray(change(picture(seed))))
    picks = suggested(model, tmp_path / "line", 20).picks
    assert sorted(pick.source.parent.name for pick in picks) == ["0", "1", "2"]


@pytest.mark.parametrize("others", [0, 5, 40])
def test_a_stopped_line_gives_one_pick(others):
    noise = np.random.default_rng(0).normal(0, 2, (40, 128, 192))
    frames = (picture(999, 192, 128) + noise).astype(np.uint8)
    pool = [assessed(row, ("dent", 1), pixels=frame) for row, frame in enumerate(frames)]
    picks = choose(pool + [assessed(100 + row) for row in range(others)], 10, "")
    assert sum(int(pick.image.photo.name) < 100 for pick in picks) == 1
    assert len(picks) == min(others + 1, 10)


def test_where_all_parts_look_alike_the_model_tells_them_apart():
    pool = [assessed(row, pixels=picture(0), top_score=0.5 * (row == 7)) for row in range(40)]
    picks = hard(pool, 10)
    assert len(picks) == 2
    assert 7 in picks


def test_a_rare_class_and_a_new_look_are_not_crowded_out():
    pool = [assessed(row, ("dent", 1)) for row in range(30)] + [assessed(50, ("crack", 0.5)), assessed(51, (NEW, 0.5))]
    assert {50, 51} <= set(hard(pool, 8))


def test_images_that_look_alike_give_way_to_others():
    alike = [assessed(row, ("dent", 1), look=0) for row in range(10)]
    assert sum(row < 10 for row in hard(alike + [assessed(row, ("dent", 0.7)) for row in range(10, 20)], 6)) == 1


def test_the_random_share_has_hard_images_as_often_as_the_line():
    pool = [assessed(row, *[("dent", 1)] * (row < 3)) for row in range(12)]
    drawn = [choose(pool, 5, str(seed))[-1] for seed in range(60)]
    assert {pick.role for pick in drawn} == {"random"}
    assert 8 <= sum(bool(pick.image.lessons) for pick in drawn) <= 22


@settings(max_examples=10)
@given(st.lists(st.floats(0, 2), min_size=1, max_size=15), st.integers(1, 20))
def test_as_many_are_picked_as_were_asked_for_or_there_are(worths, count):
    picks = choose([assessed(row, ("dent", worth)) for row, worth in enumerate(worths)], count, "")
    assert len({pick.image.digest for pick in picks}) == len(picks) == min(count, len(worths))
    assert all(pick.reasons for pick in picks)


def test_what_is_damaged_blank_or_learned_is_counted_and_not_picked(model, tmp_path):
    line = tmp_path / "line"
    write(line / "cut.png", write(line / "known.png", picture(0)).read_bytes()[:200])
    write(line / "black.png", picture(0) * 0)
    (probe,), _ = probe_images(line, ["known.png"])
    Learned.of([probe.digest], DataParams()).save(model)
    with pytest.raises(InputError, match="has learned from 1, and 2 are damaged or blank"):
        suggested(model, line, 5)
    write(line / "deep.png", picture(1).astype(np.uint16) * 200)
    result = suggested(model, line, 5)
    assert (result.images, result.unusable, result.learned) == (4, 2, 1)
    assert [pick.reasons for pick in result.picks] == [
        ["New: the image has 16 bits per value, but the model was trained on 8."]
    ]


def test_no_random_pick_comes_from_earlier_hard_ones_or_from_a_folder_of_rejects(model, tmp_path):
    for seed in range(10):
        write(tmp_path / f"batch/{seed}_df-hard-0123456789ab.png", scoring(0.6, seed))
        write(tmp_path / f"line/NG/{seed}.png", scoring(0.6, seed))
    for source in ("batch", "line"):
        assert {pick.role for pick in suggested(model, tmp_path / source, 10).picks} == {"hard"}


def test_a_records_random_share_comes_from_its_even_sample_and_not_from_its_rejects(model, tmp_path):
    inspector = Inspector.load(model)
    entries = []
    for seed in range(30):
        is_sampled = seed % 10 == 0
        content = cv2.imencode(".png", scoring(0.1 if is_sampled else 0.6, seed))[1].tobytes()
        entry = Entry.of(inspector.inspect(content), inspector.card, content, 0.01, Origin(f"C:\\cam\\p{seed}.png"))
        entries.append(replace(entry, is_sampled=is_sampled))
    writer = Writer(tmp_path / "record", 10**9)
    writer.write(entries)
    writer.close()
    picks = suggested(model, tmp_path / "record", 15).picks
    drawn = {pick.file.partition("_")[0] for pick in picks if pick.role == "random"}
    assert drawn == {"images/p0", "images/p10", "images/p20"}
    newest = suggested(model, tmp_path / "record", 5, most=5)
    assert newest.beyond_pool == 25
    assert sorted(pick.file.partition("_")[0] for pick in newest.picks) == [f"images/p{row}" for row in range(25, 30)]
    assert Counter(pick.role for pick in newest.picks) == {"hard": 5}
    assert json.loads((newest.folder / newest.picks[0].file).with_suffix(".json").read_text())["shapes"]
