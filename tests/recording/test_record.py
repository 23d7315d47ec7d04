"""The record: what it keeps, its disk limit, and that its troubles reach no verdict."""

import random
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from defectflow.errors import InputError
from defectflow.recording import backlog, kept_images, reader, recorder
from defectflow.recording.database import DATABASE_FILE, FORMAT
from defectflow.recording.entries import Entry, Origin, StoredReadings
from defectflow.recording.reader import Record, Search
from defectflow.recording.recorder import Recorder
from defectflow.recording.sampler import Sampler
from defectflow.recording.settings import LIMIT, RecordSettings
from defectflow.recording.writer import Writer
from defectflow.runtime import Card, Inspector
from defectflow.runtime.look import Looks
from tests.cli.commands import wait_until
from tests.runtime.small_model import BRIGHT, DARK, write_small_model

CARD = Card(("dent",), 32, sha256="ab" * 32, lineage={"name": "small", "version": 1})


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(recorder, "_PAUSE", 0.01)
    monkeypatch.setattr("defectflow.recording.writer._PATIENCE", 0.01)


def entry(verdict="OK", image=None, card=CARD, is_sampled=False, **origin):
    return Entry(Origin(**origin), card, {"verdict": verdict, "detections": []}, 1, StoredReadings(), image, is_sampled)


def store(folder, entries, limit=LIMIT):
    with closing(Writer(folder, limit)) as writer:
        return writer.write(entries)


def parts(folder, **search):
    with Record(folder) as record:
        return list(record.parts(Search(**search)))


def test_a_row_holds_what_the_model_saw_and_said_whatever_the_client_had_listed(tmp_path):
    inspector = Inspector.load(write_small_model(tmp_path / "model"))
    with Recorder(RecordSettings(tmp_path / "record", sample=0)) as recording:
        for image in (BRIGHT, DARK, b"broken"):
            inspection = inspector.inspect(image, min_score=0.999, for_record=True)
            recording.add(inspection, inspector.card, image, 0.004, Origin("in/a.png", "SN 1", "left", 1000.5))
    bad, good, broken = parts(tmp_path / "record")
    assert (bad.time, bad.file, bad.part_id, bad.station, bad.milliseconds) == (1000.5, "in/a.png", "SN 1", "left", 4)
    assert (bad.model.version, bad.model.checksum, bad.model.card) == (1, inspector.card.sha256, inspector.card)
    assert bad.result == inspector.inspect(BRIGHT).record()
    assert broken.result == inspector.inspect(b"broken").record()
    assert (bad.image.read_bytes(), good.image, broken.image.read_bytes()) == (BRIGHT, None, b"broken")
    with Record(tmp_path / "record") as record:
        (series,) = record.series()
    assert series.verdicts.tolist() == ["NG", "OK", "ERROR"]
    np.testing.assert_allclose(series.top_scores, [250 / 255, 100 / 255, np.nan], rtol=1e-6)
    brightness = Looks.unpack(b"".join(series.looks[:2])).measure("brightness")
    np.testing.assert_allclose(np.expm1(brightness), [250, 100], rtol=0.01)


@pytest.mark.parametrize("share", [0, 0.05, 0.3, 1])
def test_the_sample_has_its_share_and_favours_no_place_in_a_cycle(share):
    sampler = Sampler(share, seed=1)
    taken = np.array([sampler.takes_next() for _ in range(20_000)])
    assert taken.mean() == pytest.approx(share, abs=0.001)
    np.testing.assert_allclose(taken.reshape(-1, 4).mean(0), share, atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_folder_stays_under_its_limit_with_every_row_and_an_even_sample(tmp_path, seed):
    chance = random.Random(seed)
    limit = 600_000
    entries = [
        entry(chance.choice(["OK", "NG", "ERROR"]), bytes(chance.randrange(1, 20_000)), file=f"{number}.png")
        for number in range(240)
    ]
    entries = [replace(each, is_sampled=each.is_ok or chance.random() < 0.5) for each in entries]
    for start in range(0, len(entries), 60):
        assert not store(tmp_path, entries[start : start + 60], limit)
        assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) <= limit
    stored = parts(tmp_path)
    assert len(stored) == len(entries)
    assert {part.image for part in stored if part.image} == set(tmp_path.glob("images/*/*"))
    rejects = [bool(part.image) for part in stored if part.verdict != "OK"]
    assert rejects == sorted(rejects) and rejects[-1]
    kept = Counter(part.verdict == "OK" for part in stored if part.image)
    assert 0 < kept[True] < kept[False] / 3
    sample = [part.number for part in parts(tmp_path, is_sampled=True)]
    assert sample == [number for number, each in enumerate(entries, 1) if each.is_sampled and number >= sample[0]]


def test_a_nearly_full_disk_takes_rows_but_no_images_and_says_so(tmp_path, monkeypatch, caplog):
    usage = shutil.disk_usage(tmp_path)
    with Recorder(RecordSettings(tmp_path)) as recording:
        with monkeypatch.context() as full:
            full.setattr(kept_images.shutil, "disk_usage", lambda _: usage._replace(free=10**6))
            recording.add_entry(entry("NG", BRIGHT))
            assert "nearly full" in wait_until(lambda: recording.fault)
        recording.add_entry(entry("NG", BRIGHT))
    assert (recording.fault, recording.lost_parts, recording.lost_images) == (None, 0, 1)
    assert [bool(part.image) for part in parts(tmp_path)] == [False, True]
    assert "nearly full" in caplog.text and "written again" in caplog.text


def test_a_locked_record_delays_nobody_and_catches_up_with_a_note_of_what_it_lost(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backlog, "MAX_ENTRIES", 5)
    monkeypatch.setattr(backlog, "MAX_IMAGE_BYTES", 3 * len(BRIGHT))
    store(tmp_path, [])
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with Recorder(RecordSettings(tmp_path)) as recording:
            for second in range(8):
                recording.add_entry(entry("NG", BRIGHT, time=second))
            assert "locked" in caplog.text
            assert (recording.waiting, recording.lost_parts, recording.lost_images) == (5, 3, 2)
            other.execute("COMMIT")
    assert [bool(part.image) for part in parts(tmp_path)] == [True] * 3 + [False] * 2
    with Record(tmp_path) as record:
        assert [(gap.start, gap.end, gap.parts) for gap in record.gaps()] == [(5, 7, 3)]


def test_a_record_that_is_deleted_under_its_writer_begins_again(tmp_path):
    with Recorder(RecordSettings(tmp_path / "record")) as recording:
        recording.add_entry(entry(file="before"))
        wait_until(lambda: not recording.waiting)
        try:
            shutil.rmtree(tmp_path / "record")
        except PermissionError:
            pytest.skip("this system does not delete an open file")
        recording.add_entry(entry(file="after"))
    assert [part.file for part in parts(tmp_path / "record")] == ["after"]


def test_two_writers_share_a_record_and_a_key_is_stored_once(tmp_path):
    with Recorder(RecordSettings(tmp_path)) as first, Recorder(RecordSettings(tmp_path)) as second:
        for number in range(30):
            first.add_entry(entry("NG", BRIGHT, key=str(number)))
            second.add_entry(entry("NG", BRIGHT, key=str(number + 10)))
            time.sleep(0.001)
    assert len({part.image for part in parts(tmp_path, has_image=True)}) == len(parts(tmp_path)) == 40


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_restored_database_loses_no_image_and_gives_none_to_another_part(tmp_path, monkeypatch, caplog, is_restarted):
    monkeypatch.setattr(kept_images, "_PER_FOLDER", 2)
    newer = replace(CARD, lineage={"name": "small", "version": 2})
    store(tmp_path, [entry("NG", b"0", file="a.png", time=1e9)])
    backup = (tmp_path / DATABASE_FILE).read_bytes()
    with closing(Writer(tmp_path, LIMIT)) as writer:
        writer.write([entry("NG", b"%d" % n, newer, file="a.png", time=1e9 + n) for n in range(1, 7)])
        exported = [part.image for part in parts(tmp_path)[1:]]
        (tmp_path / DATABASE_FILE).write_bytes(backup)
        last = [entry("NG", b"7", newer, file="a.png", time=1e9 + 7)]
        store(tmp_path, last) if is_restarted else writer.write(last)
    assert [(part.image.read_bytes(), part.model.version) for part in parts(tmp_path)] == [(b"0", 1), (b"7", 2)]
    assert sorted(path.read_bytes() for path in tmp_path.glob("unlisted/*")) == [b"%d" % n for n in range(1, 7)]
    assert not any(path.exists() for path in exported)
    assert "6 images have no row" in caplog.text


def test_a_write_that_fails_leaves_no_image_behind(tmp_path):
    with pytest.raises(sqlite3.Error):
        store(tmp_path, [entry("NG", BRIGHT), replace(entry(), milliseconds=object())])
    assert list(tmp_path.rglob("*.png")) == []


@pytest.mark.parametrize(
    "name", ["../../up.png", "C:\\in\\a:b?.PNG", "产线/缺陷.jpg", "\udcff.png", "x" * 999, "", None]
)
def test_any_file_name_gets_a_row_and_an_image_within_the_record(tmp_path, name):
    assert not store(tmp_path, [entry("NG", BRIGHT, file=name)])
    (part,) = parts(tmp_path, text=name)
    assert part.image.parent == tmp_path / "images" / "000000"
    assert part.image.suffix.lower() in (".png", ".jpg")


@pytest.mark.parametrize(
    ("search", "numbers"),
    [
        ({"text": "sn_1"}, [1]),
        ({"text": "A.PNG"}, [1, 2]),
        ({"text": "a"}, [1, 2]),
        ({"text": "left/a.png"}, [1]),
        ({"text": "left\\a"}, [1]),
        ({"text": "right/a.png"}, [2]),
        ({"text": "ft/a.png"}, []),
        ({"text": "ab"}, []),
        ({"text": "ab.2"}, [3]),
        ({"text": "100%"}, [3]),
        ({"text": "sn*"}, [1, 2]),
        ({"text": "*b.2*"}, [3]),
        ({"text": "' OR 1 --"}, []),
        ({"since": 20, "until": 30}, [2]),
        ({"verdicts": ["NG", "ERROR"], "station": "one"}, [2]),
        ({"station": ""}, [3]),
    ],
)
def test_a_search_finds_just_its_parts(tmp_path, monkeypatch, search, numbers):
    monkeypatch.setattr(reader, "_PAGE", 10)
    entries = [
        entry("OK", file="in/left/a.png", part_id="SN_1", station="One", time=10),
        entry("NG", file="right\\a.png", part_id="SNx1", station="One", time=20),
        entry("ERROR", file="ab.2.png", part_id="100%", time=30),
    ]
    store(tmp_path, entries)
    with Record(tmp_path) as record:
        assert [part.number for part in record.parts(Search(**search))] == numbers
        assert [part.number for part in record.parts(Search(**search), newest_first=True)] == numbers[::-1]
        count, newest = record.pin(Search(**search), newest=1)
        assert (count, [part.number for part in record.parts(newest)]) == (len(numbers), numbers[-1:])


@pytest.mark.parametrize("count", [0, 10, 11])
def test_a_record_is_read_whole_wherever_a_page_ends(tmp_path, monkeypatch, count):
    monkeypatch.setattr(reader, "_PAGE", 10)
    store(tmp_path, [entry()] * count)
    with Record(tmp_path) as record:
        assert [number for series in record.series() for number in series.numbers] == list(range(1, count + 1))
    assert len(parts(tmp_path)) == count


def test_a_series_names_each_parts_model(tmp_path):
    newer = replace(CARD, lineage={"name": "small", "version": 2})
    store(tmp_path, [entry(card=card) for card in (CARD, CARD, newer, replace(CARD))])
    with Record(tmp_path) as record:
        (series,) = record.series()
        assert [series.models[model].version for model in series.model_ids] == [1, 1, 2, 1]
        assert len(record.models()) == 2


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"PRAGMA user_version = {FORMAT + 1}", "Upgrade"),
        ("PRAGMA application_id = 7", "another program's"),
        ("", "damaged"),
    ],
)
def test_a_file_that_is_newer_or_foreign_is_refused_and_left_as_it_is(tmp_path, statement, message):
    store(tmp_path, [entry()])
    path = tmp_path / DATABASE_FILE
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    if not statement:
        path.write_bytes(b"text" * 100)
    before = path.read_bytes()
    for opening in (Record, lambda folder: Recorder(RecordSettings(folder))):
        with pytest.raises(InputError, match=message):
            opening(tmp_path)
    assert path.read_bytes() == before


def test_a_folder_with_the_users_own_images_does_not_become_a_record(tmp_path):
    (tmp_path / "images" / "000000").mkdir(parents=True)
    (tmp_path / "images" / "000000" / "1_mine.png").write_bytes(BRIGHT)
    with pytest.raises(InputError, match="Choose a new folder"):
        Recorder(RecordSettings(tmp_path))
    assert [path.name for path in tmp_path.rglob("*.*")] == ["1_mine.png"]
