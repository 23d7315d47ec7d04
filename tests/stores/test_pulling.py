"""Replacing a model on a line PC."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from defectflow import files
from defectflow.errors import InputError, ServiceError
from defectflow.runtime import Card
from defectflow.serving.watching import ModelWatcher
from defectflow.stores.objects import is_plain
from defectflow.stores.pulling import pull
from defectflow.stores.s3 import Prefix
from tests.making import contents, write
from tests.stores.versions import write_tiny_model


class Shelf:
    """A source with one model, whose threshold tells it from another."""

    name = "welds"

    def __init__(self, threshold=0.5):
        self.threshold = threshold

    def champion(self):
        return 1

    def checksum(self, version):
        return str(self.threshold)

    def fetch(self, version, folder):
        write_tiny_model(folder, threshold=self.threshold, lineage={"version": version})


@pytest.fixture
def line(tmp_path, monkeypatch):
    """A pulled model, on a system that cannot swap two folders in one step."""
    monkeypatch.setattr(files, "_exchanged", lambda *_: False)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    pull(Shelf(), tmp_path / "line [1]")
    return tmp_path / "line [1]"


def block_renames(monkeypatch, failures):
    """Make the renames of a folder fail in turn with these errors. None lets one pass."""
    failures = iter(failures)
    real = os.replace

    def rename(source, target):
        if Path(source).is_dir() and (error := next(failures, None)):
            raise error
        real(source, target)

    monkeypatch.setattr(os, "replace", rename)
    monkeypatch.setattr(os, "rename", rename)


@pytest.mark.parametrize(
    "failures", [[OSError], [None, OSError], [None, KeyboardInterrupt], [None, *[PermissionError] * 99]]
)
def test_the_old_model_stays_if_a_rename_fails(line, monkeypatch, failures):
    before = contents(line)
    block_renames(monkeypatch, failures)
    with pytest.raises(failures[-1]):
        pull(Shelf(0.7), line)
    assert contents(line) == before


def test_a_rename_that_is_blocked_for_a_moment_is_tried_again(line, monkeypatch):
    block_renames(monkeypatch, [PermissionError, None, PermissionError, PermissionError])
    pull(Shelf(0.7), line)
    assert Card.load(line).threshold == 0.7 and list(line.parent.iterdir()) == [line]


def test_a_model_that_a_kill_left_aside_comes_back_even_if_the_next_pull_fails(line):
    line.rename(line.with_name(f".{line.name}.0123abcd.old"))
    with pytest.raises(ServiceError, match="threshold"):
        pull(Shelf(7), line)
    assert Card.load(line).threshold == 0.5


def test_a_service_starts_with_the_model_that_a_kill_left_aside(line):
    line.rename(line.with_name(f".{line.name}.0123abcd.old"))
    assert ModelWatcher(line).model.alone.card.threshold == 0.5


def test_every_file_is_on_disk_before_it_takes_the_old_ones_place(line, monkeypatch):
    flushed = {}
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.update({os.fstat(fd).st_ino: Card.load(line).threshold}))
    pull(Shelf(0.7), line)
    assert [flushed[path.stat().st_ino] for path in (line, *line.iterdir(), line.parent)] == [0.5, 0.5, 0.5, 0.7]


def test_clutter_blocks_no_pull_and_a_persons_files_are_never_lost(line, tmp_path):
    for folder in (line, tmp_path / "empty"):
        for name in (".DS_Store", "Thumbs.db", "Desktop.ini", "._card.json", ".env", ".git/HEAD"):
            write(folder / name, "mine")
        pull(Shelf(0.7), folder)
        assert Card.load(folder).threshold == 0.7
        assert (folder / ".env").read_text() == (folder / ".git/HEAD").read_text() == "mine"
    write(line / "notes.txt", "mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        pull(Shelf(), line)


def test_a_served_model_is_followed_by_checksum():
    source = Shelf()
    watcher = ModelWatcher(source)
    first = watcher.model
    watcher.look()
    assert watcher.model is first
    source.threshold = 0.7
    watcher.look()
    assert watcher.model.alone.card.threshold == 0.7


@pytest.mark.parametrize("card_format", [1, 2])
@pytest.mark.parametrize("edit", [{"threshold": 0.99}, {"nms_iou": "0.5"}])
def test_an_edited_card_is_not_swapped_in(tmp_path, card_format, edit):
    watcher = ModelWatcher(write_tiny_model(tmp_path, format=card_format))
    first = watcher.model
    write(tmp_path / "card.json", json.dumps(json.loads((tmp_path / "card.json").read_bytes()) | edit))
    watcher.look()
    assert watcher.model is first and "card" in watcher.fault


def test_a_plain_name_is_a_file_inside_its_folder_on_windows_too():
    unsafe = ["C:/x", "C:x", "a/C:/x", "/x", "\\x", "//host/share", "a\\..\\b", "a/.. /b", "x:stream", "card.json."]
    unsafe += ["NUL", "a/con.txt", "COM1 .py", "a?b", "a\nb", "a//b", ""]
    assert list(filter(is_plain, unsafe)) == []
    assert all(map(is_plain, ["defectflow_runtime/card.py", "产线 1/a.b.c", "console.txt", ".hidden"]))


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["a", "C:", ".", "..", "/", "\\", " ", "nul"]), max_size=6).map("".join))
def test_no_plain_name_leaves_a_windows_folder(name):
    path = PureWindowsPath("D:/line") / name
    assert not is_plain(name) or (path.parts[:2] == ("D:\\", "line") and ".." not in path.parts)


@pytest.fixture
def careless_store(monkeypatch):
    """An S3 store that has no conditional writes, and adds to what it is sent. Yields the headers that it saw."""
    stored = {}
    headers = set()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self, status, body=b""):
            headers.update(map(str.lower, self.headers))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if "If-None-Match" in self.headers:
                return self.answer(501)
            stored[self.path] = b"4\r\n" + body
            return self.answer(200)

        def do_GET(self):
            missing = b"<Error><Code>NoSuchKey</Code></Error>"
            self.answer(200 if self.path in stored else 404, stored.get(self.path, missing))

        def do_DELETE(self):
            del stored[self.path]
            self.answer(204)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield headers
        server.shutdown()


def test_a_store_gets_no_optional_checksums_and_what_it_garbles_is_noticed(careless_store):
    prefix = Prefix("s3://bucket/models")
    prefix.write("plain", b"text")
    assert "content-length" in careless_store and not any("checksum" in header for header in careless_store)
    with pytest.raises(ServiceError, match="does not read back"):
        prefix.create("claim", b"text")
    assert prefix.read("claim", 99) is None
