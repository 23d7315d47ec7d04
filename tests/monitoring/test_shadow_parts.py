"""Which images of a source a shadow test takes for parts of the line."""

import os
from contextlib import closing

import cv2
import numpy as np
import pytest

from defectflow.data.probe import probe_images
from defectflow.errors import InputError
from defectflow.monitoring.shadow.frames import Frame, after_the_last_of, probed, read_frames
from defectflow.monitoring.shadow.pool import Seen, Sieve
from defectflow.recording.entries import Entry, Origin, StoredReadings
from defectflow.recording.writer import Writer
from defectflow.runtime import Card
from tests.making import picture, write

NOTHING = Seen((), (), ())


def pool(source, seen=NOTHING, taken=(), group_by=None, wanted=100, seed=0):
    return Sieve(read_frames(source), seen, taken, group_by).pool(wanted, np.random.default_rng(seed))


def names(found):
    return sorted(specimen.path.stem for specimen in found.specimens)


def test_copies_frames_of_one_part_and_what_a_model_saw_give_no_new_part(tmp_path):
    line = tmp_path / "line"
    for name, seed in {"a": 1, "a_again": 1, "b": 2, "lot7_top": 3, "lot7_side": 4, "lot8_top": 5, "same": 6}.items():
        write(line / f"{name}.png", picture(seed))
    write(line / "b_flipped.jpg", picture(2)[:, ::-1])
    write(line / "edited.jpg", picture(7)[::-1])
    write(line / "cut.png", b"\x89PNG")
    write(line / "x_df-hard-0123456789ab.png", picture(8))
    write(tmp_path / "data/6.png", picture(6))
    write(tmp_path / "data/7.png", picture(7))
    probes, thumbnails = probe_images(tmp_path / "data", ["6.png", "7.png"])

    seen = Seen({probes[0].digest}, {"lot8"}, [thumbnails[1]])
    found = pool(line, seen, group_by=r"lot\d")
    assert [name[0] for name in names(found)] == ["a", "b", "l"]
    assert (found.seen, found.repeats, found.unreadable) == (3, 3, 1)

    write(line / "later.png", picture(9))
    write(line / "later_a.jpg", picture(1))
    assert names(pool(line, seen, found.specimens, r"lot\d")) == ["later"]


def test_a_line_that_stands_still_gives_one_part(tmp_path):
    random = np.random.default_rng(0)
    surface = cv2.resize(random.uniform(40, 200, (40, 60)), (192, 128))
    for number in range(40):
        write(tmp_path / f"{number:03}.png", (surface + random.normal(0, 3, surface.shape)).astype(np.uint8))
    write(tmp_path / "040.png", picture(2))
    assert len(pool(tmp_path).specimens) == 2


def test_the_frames_of_a_moving_part_give_one_part(tmp_path):
    for number in range(60):
        sharp = (picture(number // 5, 192, 128) > 120).astype(np.uint8) * 255
        write(tmp_path / f"{number:03}.png", np.roll(sharp, number % 5, 1))
    assert len(pool(tmp_path).specimens) == 12


def test_runs_are_told_after_a_copy_has_lost_the_files_times_and_where_two_stations_take_turns(tmp_path):
    for number, time in enumerate(np.random.default_rng(0).permutation(120)):
        sharp = (picture(number // 5, 192, 128) > 120).astype(np.uint8) * 255
        os.utime(write(tmp_path / f"{number}.png", np.roll(sharp, number % 5, 1)), (time, time))
    assert len(pool(tmp_path).specimens) == 24
    turns = [Frame(row % 60, "frame.png", tmp_path / f"{row}.png", station=str(row // 60)) for row in range(120)]
    assert len(Sieve(sorted(turns), NOTHING, (), None).pool(100, np.random.default_rng(0)).specimens) == 24


def test_a_name_that_the_camera_uses_again_is_a_new_part(tmp_path):
    write(tmp_path / "1.png", picture(1))
    (first,) = pool(tmp_path).specimens
    assert first.is_there
    write(tmp_path / "1.png", picture(2))
    assert not first.is_there and names(pool(tmp_path, taken=[first])) == ["1"]


@pytest.mark.parametrize("source", ["line", "line/Rejects"])
def test_a_folder_of_one_verdict_is_refused(tmp_path, source):
    write(tmp_path / "line/Rejects/monday/1.png", picture(1))
    with pytest.raises(InputError, match="folder named Rejects"):
        read_frames(tmp_path / source)
    write(tmp_path / "line/OK/2.png", picture(2))
    assert len(read_frames(tmp_path / "line")) == 2


def test_the_parts_of_another_product_in_the_record_are_left_out(tmp_path):
    image = write(tmp_path / "a.png", picture(0)).read_bytes()
    result = {"verdict": "NG", "detections": []}
    with closing(Writer(tmp_path / "record", 10**9)) as writer:
        for name in ("welds", "plates"):
            card = Card(("dent",), 64, lineage={"name": name})
            writer.write([Entry(Origin(name), card, result, 1, StoredReadings(), image, True)])
    assert [frame.name for frame in read_frames(tmp_path / "record", "plates")] == ["plates"]
    assert len(read_frames(tmp_path / "record", "renamed")) == 2


def test_any_frame_of_a_part_may_stand_for_it_and_no_more_are_read_than_needed(tmp_path):
    for number in range(20):
        write(tmp_path / f"part{number // 2}_{number % 2}.png", picture(number))
    assert {name[-1] for name in names(pool(tmp_path, group_by=r"part\d+"))} == {"0", "1"}
    assert 2 <= len(pool(tmp_path, wanted=2).specimens) <= 4


def test_a_record_says_which_images_are_a_sample_and_its_folders_are_refused(tmp_path):
    writer = Writer(tmp_path / "record", 10**9)
    images = [write(tmp_path / f"{seed}.png", picture(seed)).read_bytes() for seed in range(3)]
    entries = [
        Entry(origin, Card(("dent",), 64), {"verdict": "NG", "detections": []}, 1, StoredReadings(), image, is_sampled)
        for origin, image, is_sampled in zip(
            [Origin("a.png", "7", time=1), Origin("b.png", "7", time=2), Origin("c.png", time=3)],
            images,
            [True, True, False],
            strict=True,
        )
    ]
    writer.write(entries)
    writer.close()
    frames = read_frames(tmp_path / "record")
    assert [(frame.name, frame.is_sampled) for frame in frames] == [("a.png", True), ("b.png", True), ("c.png", False)]
    assert len(Sieve(frames[:2], NOTHING, (), None).pool(9, np.random.default_rng(0)).specimens) == 1
    for folder in (frames[0].path.parent, tmp_path):
        with pytest.raises(InputError, match="no even sample"):
            read_frames(folder)


def test_what_is_left_where_hard_images_were_picked_is_not_used(tmp_path):
    for number in range(5):
        os.utime(write(tmp_path / f"{9 - number}.png", picture(number % 4)), (number, number))
    frames = read_frames(tmp_path)
    picked = {probe.digest for probe in probed([frames[0], frames[2]])[0]}
    assert after_the_last_of(frames, picked, until=3) == frames[3:], (
        "the last is a picked one, shown after the training"
    )
    assert after_the_last_of(frames, {"another"}, until=9) == frames
