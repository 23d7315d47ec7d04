"""The hot folder: one verdict for each image, whatever the camera, the share and the controller do."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import cv2
import numpy as np
import pytest

from benchmarks.hot_folder import SWAPS, Line, run_with_kills
from defectflow.errors import ServiceError
from defectflow.hotfolder import arrivals, judging, loop, notices
from defectflow.hotfolder.inbox import Inbox
from defectflow.hotfolder.judging import Judge
from defectflow.hotfolder.ledger import Ledger
from defectflow.hotfolder.loop import HotFolder
from defectflow.hotfolder.outbox import Outbox
from defectflow.hotfolder.snapshots import Judged, Signature, Snapshot
from defectflow.hotfolder.verdict_files import VerdictFiles
from defectflow.recording import recorder
from defectflow.recording.reader import Record
from defectflow.recording.recorder import Recorder
from defectflow.recording.settings import RecordSettings
from defectflow.serving.watching import ModelWatcher
from tests.cli.commands import wait_until
from tests.runtime.small_model import BRIGHT, DARK, write_small_model


class Killed(BaseException):
    """Ends the loop at a chosen place, as a kill would."""


class Station:
    """An inbox that is watched in this process, by listing alone unless events are asked for."""

    def __init__(self, folder, watcher):
        self.inbox = folder / "inbox"
        self.verdicts = self.inbox / "verdicts"
        self.record = folder / "record"
        self.watcher = watcher
        self.inbox.mkdir()

    @contextmanager
    def watching(self, patience=60, has_events=False):
        inbox = Inbox(self.inbox, [self.verdicts, self.record])
        with ExitStack() as stack:
            outbox = Outbox(inbox, self.verdicts)
            stack.callback(outbox.close)
            outbox.recorder = stack.enter_context(Recorder(RecordSettings(self.record), outbox.was_recorded))
            folder = HotFolder(inbox, outbox, Judge(self.watcher, self.inbox, is_recorded=True), patience)
            running = stack.enter_context(ThreadPoolExecutor(1)).submit(folder.run, has_events)
            stack.callback(folder.stop)
            yield running
        if not isinstance(running.exception(), Killed):
            running.result()

    def drop(self, name, image):
        (self.inbox / name).parent.mkdir(parents=True, exist_ok=True)
        (self.inbox / name).write_bytes(image)

    def take(self, name):
        path = self.verdicts / f"{name}.json"
        wait_until(path.exists, 60)
        verdict = json.loads(path.read_bytes())
        path.unlink()
        return verdict

    def settle(self):
        """Wait until all that was in the inbox has been looked at."""
        for _ in range(2):
            name = f"mark{time.monotonic_ns()}.png"
            self.drop(name, DARK)
            self.take(name)

    def untaken(self):
        return sorted(path.relative_to(self.verdicts).as_posix() for path in self.verdicts.rglob("*.json"))

    def rows(self):
        with Record(self.record) as record:
            return [(os.path.split(p.file)[1], p.verdict) for p in record.parts() if "mark" not in p.file[-30:]]


@pytest.fixture(scope="module")
def watcher(tmp_path_factory):
    return ModelWatcher(write_small_model(tmp_path_factory.mktemp("small") / "model"))


@pytest.fixture
def station(tmp_path, watcher, monkeypatch):
    monkeypatch.setattr(notices, "LEAST_PAUSE", 0.02)
    monkeypatch.setattr(notices, "_REST", 0)
    monkeypatch.setattr(loop, "_IDLE_SECONDS", 0.02)
    monkeypatch.setattr(recorder, "_PAUSE", 0.05)
    return Station(tmp_path, watcher)


def encoded(suffix, defect_row=60):
    image = np.random.default_rng(0).integers(40, 60, (64, 64), np.uint8)
    image[defect_row : defect_row + 4, 20:40] = 250
    return cv2.imencode(suffix, image)[1].tobytes()


def test_each_image_gets_predicts_record_once_and_stays_where_it_is(station, watcher):
    images = {"old.png": BRIGHT, "产线 1/缺陷.v2.PNG": DARK, "no suffix": BRIGHT}
    others = {"a.png.part": BRIGHT, ".hidden.png": BRIGHT, "Thumbs.db": BRIGHT, "notes.txt": b"text"}
    station.record = station.inbox / "record"
    for name, content in (images | others).items():
        station.drop(name, content)
    with station.watching(patience=0.1):
        for name, image in images.items():
            verdict = station.take(name)
            assert verdict.items() >= watcher.model.alone.inspect(image).record().items()
            assert (verdict["file"], verdict["version"]) == (str(station.inbox / name), 1)
            assert verdict["image_sha256"] == hashlib.sha256(image).hexdigest()
    (station.inbox / "old.png").chmod(0o744)
    os.utime(station.inbox / "no suffix", (1e9, 1e9))  # as a program that copies files does at the end
    with station.watching(patience=0.1):
        station.settle()
    assert (station.untaken(), len(station.rows())) == ([], 3)
    assert all((station.inbox / name).read_bytes() == content for name, content in (images | others).items())


def test_events_bring_a_verdict_without_a_listing(station, monkeypatch):
    monkeypatch.setattr(loop, "keep_listing", lambda *_: None)
    with station.watching(has_events=True):
        wait_until(lambda: station.drop("a.png", BRIGHT) or time.sleep(0.1) or station.untaken(), 60)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
def test_a_slow_writer_is_waited_for(station, suffix):
    image = encoded(suffix)
    with station.watching():
        for end in (0, 10, len(image) // 2):
            append(station.inbox / f"a{suffix}", image, end)
            station.settle()
        assert station.untaken() == []
        append(station.inbox / f"a{suffix}", image, len(image))
        assert station.take(f"a{suffix}")["verdict"] == "NG"
    assert station.rows() == [(f"a{suffix}", "NG")]


def append(path, image, end):
    with path.open("ab") as file:
        file.write(image[path.stat().st_size : end])


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="only these tell whether a file is open")
def test_a_file_of_full_length_that_stops_between_two_rows_is_not_judged_while_it_is_open(station, monkeypatch):
    monkeypatch.setattr(arrivals, "DOUBT_SECONDS", 0.01)
    image = encoded(".bmp", defect_row=0)  # the top row is written last
    half = len(image) - 32 * 64
    with station.watching():
        with (station.inbox / "a.bmp").open("wb", buffering=0) as file:
            file.write(image[:half] + bytes(len(image) - half))
            station.settle()
            file.seek(half)
            file.write(image[half:])
        assert station.take("a.bmp")["verdict"] == "NG"
    assert station.rows() == [("a.bmp", "NG")]


def test_a_file_that_stays_partial_is_error_and_is_judged_again_if_it_is_finished(station):
    with station.watching(patience=0.1):
        station.drop("a.png", BRIGHT[:60])
        assert "truncated" in station.take("a.png")["error"]
        append(station.inbox / "a.png", BRIGHT, len(BRIGHT))
        assert station.take("a.png")["verdict"] == "NG"


def test_data_after_the_picture_makes_no_second_part(station):
    with station.watching():
        station.drop("a.jpg", encoded(".jpg"))
        station.take("a.jpg")
        append(station.inbox / "a.jpg", encoded(".jpg") + b"exposure=12", None)
        station.settle()
    assert (station.untaken(), station.rows()) == ([], [("a.jpg", "NG")])


def test_a_name_that_is_used_again_loses_no_verdict_and_shows_no_stale_one(station):
    with station.watching():
        for image, verdict in ((DARK, "OK"), (BRIGHT, "NG"), (BRIGHT, "NG")):
            station.drop("a.png", image)
            assert station.take("a.png")["verdict"] == verdict
        station.drop("a.png", DARK)
        wait_until(station.untaken)
        station.drop("a.png", BRIGHT[:60])
        station.settle()
        (earlier,) = station.untaken()
        assert earlier.startswith("earlier/a.png.")
        station.drop("a.png", BRIGHT[:30])
        station.settle()
        assert [name.startswith("earlier/") for name in station.untaken()] == [True, True]
        append(station.inbox / "a.png", BRIGHT, None)
        station.take("a.png")
    assert [verdict for _, verdict in station.rows()] == ["OK", "NG", "NG", "OK", "ERROR", "NG"]


def test_an_old_ok_goes_as_soon_as_the_next_part_is_being_written(station, monkeypatch):
    monkeypatch.setattr(arrivals, "DOUBT_SECONDS", 60)
    name = f"{'a' * 240}.png"  # which leaves no room for a time
    with station.watching():
        station.drop(name, DARK)
        wait_until(station.untaken)
        with (station.inbox / name).open("wb", buffering=0) as file:
            file.write(BRIGHT[:60])
            station.settle()
            assert not (station.verdicts / f"{name}.json").exists()
            file.write(BRIGHT[60:])
        assert station.take(name)["verdict"] == "NG"


def test_an_old_ok_goes_while_a_longer_image_waits_for_the_model(station, monkeypatch):
    real = judging.inspect_within_memory
    was_stale = []

    def looking(*arguments, **options):
        was_stale.append("a.png.json" in station.untaken())
        return real(*arguments, **options)

    monkeypatch.setattr(judging, "inspect_within_memory", looking)
    with station.watching():
        station.drop("a.png", DARK)
        wait_until(station.untaken)
        station.drop("a.png.tmp", encoded(".png"))
        (station.inbox / "a.png.tmp").replace(station.inbox / "a.png")
        wait_until(lambda: len(station.untaken()) == 2)
    assert was_stale == [False, False]


def test_a_file_that_is_written_over_in_place_is_not_judged_half_old(station, monkeypatch):
    monkeypatch.setattr(arrivals, "can_see_writers", lambda _: False)  # as on a share
    monkeypatch.setattr(arrivals, "DOUBT_SECONDS", 60)
    good = np.random.default_rng(0).integers(40, 60, (128, 128), np.uint8)
    bad = good + 1
    bad[:4] = 250  # the top row is written last
    image = cv2.imencode(".bmp", bad)[1].tobytes()
    with station.watching():
        station.drop("a.bmp", cv2.imencode(".bmp", good)[1].tobytes())
        assert station.take("a.bmp")["verdict"] == "OK"
        with (station.inbox / "a.bmp").open("r+b", buffering=0) as file:
            for piece in (image[:54], image[54:8000]):
                file.write(piece)
                station.settle()
            file.write(image[8000:])
        assert station.take("a.bmp")["verdict"] == "NG"
    assert station.rows() == [("a.bmp", "OK"), ("a.bmp", "NG")]


@pytest.mark.skipif(sys.platform == "win32", reason="it keeps no time of a file's last change")
def test_a_copy_that_gets_the_time_of_a_camera_whose_clock_is_ahead_is_one_part(station):
    with station.watching():
        station.drop("a.png", DARK)
        station.take("a.png")
        os.utime(station.inbox / "a.png", (0, time.time() + 3600))
        station.settle()
    assert (station.untaken(), station.rows()) == ([], [("a.png", "OK")])


def test_the_same_picture_after_the_clock_was_set_back_is_a_new_part():
    first = Snapshot("a.png", Signature(len(DARK), 9 * 10**12, 9 * 10**12), DARK, True)
    again = Snapshot("a.png", Signature(len(DARK), 5 * 10**12, 5 * 10**12), DARK, True)
    assert not Judged.of(first, "OK").is_unchanged_in(again)


@pytest.mark.parametrize("name", ["SN1.tmp/top.png", "a.tmp.png", "#recycle/a.png", "old/images/000000/1_a.png"])
def test_neither_events_nor_listings_bring_unfinished_deleted_or_recorded_images(station, name):
    station.drop(name, DARK)
    station.drop("old/record.sqlite", b"")
    station.drop("new/images/a.png", DARK)
    inbox = Inbox(station.inbox, [])
    assert not inbox.accepts(name)
    assert [each for each, _ in inbox.files() if each.endswith(".png")] == ["new/images/a.png"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_link_to_the_latest_image_or_folder_makes_no_second_part(station):
    (station.inbox / "monday").mkdir()
    for link in ("a", "today"):
        (station.inbox / link).symlink_to("monday")
    with station.watching(has_events=True):
        station.settle()
        station.drop("monday/a.png", DARK)
        (station.inbox / "latest.png").symlink_to("monday/a.png")
        station.take("monday/a.png")
        station.settle()
    assert (station.untaken(), station.rows()) == ([], [("a.png", "OK")])


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
@pytest.mark.parametrize("share", ["", "left"])
def test_a_share_that_is_mounted_after_the_start_repeats_nothing(station, tmp_path, share):
    station.verdicts = tmp_path / "out"
    mount = tmp_path / "mount" if share else station.inbox
    if share:
        mount.mkdir()
        (station.inbox / share).symlink_to(mount)
    (mount / "a.png").write_bytes(DARK)
    with station.watching():
        wait_until(station.untaken)
    mount.rename(tmp_path / "away")
    mount.mkdir()
    with station.watching():
        time.sleep(0.3)
        (tmp_path / "away").rename(mount)
        station.settle()
    assert station.rows() == [("a.png", "OK")]


def test_images_that_are_cleared_away_are_forgotten_with_or_without_their_folder(station):
    with station.watching():
        for name in ("a.png", "left/a.png", "monday/a.png"):
            station.drop(name, DARK)
            station.take(name)
        shutil.rmtree(station.inbox / "monday")
        for name in ("a.png", "left/a.png"):
            (station.inbox / name).unlink()
        station.settle()
    with Outbox(Inbox(station.inbox, []), station.verdicts) as outbox:
        assert [name for name in outbox.judged if "mark" not in name] == []


def test_a_file_that_is_taken_away_and_copied_in_again_is_a_new_part(station, tmp_path):
    (tmp_path / "sample.png").write_bytes(BRIGHT)
    with station.watching():
        for _ in range(2):
            shutil.copy2(tmp_path / "sample.png", station.inbox)
            station.take("sample.png")
            (station.inbox / "sample.png").unlink()
            station.settle()


def test_a_second_write_is_seen_on_a_disk_whose_times_do_not_show_it(station, monkeypatch):
    monkeypatch.setattr(Signature, "of", lambda status: Signature(status.st_size, 10**9, 10**9))
    suspect = arrivals.Arrivals.suspect

    def write_again_first(self, name, after):
        station.drop(name, encoded(".bmp"))
        suspect(self, name, after / 100)

    monkeypatch.setattr(arrivals.Arrivals, "suspect", write_again_first)
    station.drop("a.bmp", encoded(".bmp", defect_row=64))
    with station.watching():
        wait_until(lambda: len(station.untaken()) == 2)
    assert station.rows() == [("a.bmp", "OK"), ("a.bmp", "NG")]


def test_a_burst_beyond_the_read_ahead_is_judged_oldest_first(station, monkeypatch):
    monkeypatch.setattr(loop, "MAX_HELD_FILES", 8)
    names = [f"{number}.png" for number in np.random.default_rng(0).permutation(100)]
    for age, name in enumerate(names):
        station.drop(name, DARK)
        os.utime(station.inbox / name, (0, 1e9 + age + 0.5))
    with station.watching():
        station.take(names[-1])
    assert [name for name, _ in station.rows()] == names


@pytest.mark.skipif(sys.platform == "win32", reason="a folder with open files cannot be renamed there")
@pytest.mark.parametrize("leaves_mount_point", [False, True])
@pytest.mark.parametrize("has_verdicts_inside", [False, True])
def test_a_share_that_vanishes_and_comes_back_loses_and_repeats_nothing(
    station, tmp_path, caplog, leaves_mount_point, has_verdicts_inside
):
    station.verdicts = station.verdicts if has_verdicts_inside else tmp_path / "out"
    with station.watching():
        station.drop("before.png", DARK)
        station.take("before.png")
        station.inbox.rename(tmp_path / "away")
        if leaves_mount_point:
            station.inbox.mkdir()
        (tmp_path / "away" / "meanwhile.png").write_bytes(BRIGHT)
        if has_verdicts_inside or not leaves_mount_point:
            wait_until(lambda: "Waiting for it" in caplog.text)
        time.sleep(0.1)
        assert list(station.inbox.glob("*")) == []
        (tmp_path / "away").rename(station.inbox)
        station.take("meanwhile.png")
        station.settle()
    assert (station.untaken(), station.rows()) == ([], [("before.png", "OK"), ("meanwhile.png", "NG")])


@pytest.mark.skipif(sys.platform == "win32", reason="a folder with open files cannot be deleted there")
def test_deleting_the_verdicts_folder_makes_no_image_new(station):
    with station.watching():
        station.drop("a.png", DARK)
        station.take("a.png")
        shutil.rmtree(station.verdicts)
        station.settle()
    with station.watching():
        station.settle()
    assert (station.untaken(), station.rows()) == ([], [("a.png", "OK")])


STEPS = [(VerdictFiles, "draft"), (Ledger, "commit"), (VerdictFiles, "hand_on"), (Recorder, "add_entry")]


@pytest.mark.parametrize("fault", [Killed, OSError])
@pytest.mark.parametrize(("owner", "step"), STEPS)
def test_a_kill_or_a_failure_after_any_step_leaves_one_verdict_one_row_and_the_image(
    station, monkeypatch, owner, step, fault
):
    real = getattr(owner, step)
    has_struck = threading.Event()

    def failing(*arguments):
        real(*arguments)
        if not has_struck.is_set():
            has_struck.set()
            raise fault

    monkeypatch.setattr(owner, step, failing)
    station.drop("a.png", BRIGHT)
    with station.watching() as running:
        assert has_struck.wait(60)
        if fault is Killed:
            running.exception()
        else:
            station.settle()
    was_given = bool(station.untaken() and station.take("a.png"))
    with station.watching():
        station.settle()
    assert station.untaken() == ([] if was_given else ["a.png.json"])
    assert station.rows() == [("a.png", "NG")]
    assert [path.read_bytes() for path in station.record.glob("images/*/*_a.png")] == [BRIGHT]
    assert list(station.verdicts.rglob("*.draft")) == []


def test_a_verdict_that_cannot_get_its_name_holds_up_no_other(station, caplog):
    with station.watching():
        (station.verdicts / "left").write_text("in the way")
        station.drop("left/a.png", BRIGHT)
        station.settle()
        assert "Cannot write the verdict on left/a.png" in caplog.text
        (station.verdicts / "left").unlink()
        assert station.take("left/a.png")["verdict"] == "NG"


def test_an_image_on_which_the_program_fails_is_error_and_stops_no_other(station, monkeypatch):
    real = judging.inspect_within_memory

    def failing(inspector, image, *arguments, **options):
        if image == BRIGHT:
            raise MemoryError
        return real(inspector, image, *arguments, **options)

    monkeypatch.setattr(judging, "inspect_within_memory", failing)
    with station.watching(patience=0.1):
        station.drop("a.png", BRIGHT)
        assert "MemoryError" in station.take("a.png")["error"]
        station.settle()


@pytest.mark.slow
@pytest.mark.parametrize("full", ["record", "verdicts"])
def test_a_disk_that_is_really_full_loses_no_verdict_and_no_row(station, tmp_path, caplog, full):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    setattr(station, full, disk / full)
    try:
        with station.watching():
            with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while filler.write(bytes(4096)):
                    pass
            station.drop("a.png", BRIGHT)
            wait_until(lambda: "Cannot write verdicts" in caplog.text or "cannot be written" in caplog.text, 60)
            assert station.untaken() == (["a.png.json"] if full == "record" else [])
            (disk / "filler").unlink()
            assert station.take("a.png")["verdict"] == "NG"
            station.settle()
        assert (station.untaken(), station.rows()) == ([], [("a.png", "NG")])
        assert [path.read_bytes() for path in station.record.glob("images/*/*_a.png")] == [BRIGHT]
    finally:
        subprocess.run(["umount", disk], check=True)


def test_a_second_watch_on_an_inbox_is_refused(station):
    with station.watching(), pytest.raises(ServiceError, match="Another"):
        Outbox(Inbox(station.inbox, []), station.verdicts)


@pytest.mark.slow
def test_5000_images_with_20_kills_and_3_swaps_give_5000_verdicts_and_5000_rows(tmp_path):
    images = [tmp_path / "bad.png", tmp_path / "good.png"]
    for path, content in zip(images, (BRIGHT, DARK), strict=True):
        path.write_bytes(content)
    line = Line(tmp_path)
    verdicts = run_with_kills(line, write_small_model(tmp_path / "first"), images, 5000)
    given = sorted((verdict["file"], verdict["verdict"], verdict["version"]) for verdict in verdicts)
    wanted = [(f"inbox{os.sep}{number:06}.png", "OK" if number % 2 else "NG") for number in range(5000)]
    assert [each[:2] for each in given] == wanted
    assert len({version for *_, version in given}) == SWAPS + 1
    with Record(tmp_path / "record") as record:
        parts = list(record.parts())
    assert sorted((part.file, part.verdict, part.model.version) for part in parts) == given
    assert all(part.image.read_bytes() == BRIGHT for part in parts if part.verdict == "NG")
    assert {part.image for part in parts if part.image} == set(tmp_path.glob("record/images/*/*"))
    assert len(list(line.inbox.glob("*.png"))) == 5000
