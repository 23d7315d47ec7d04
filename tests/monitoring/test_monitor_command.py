"""The monitor command: its output, its page, and what it tells the webhook."""

import json
import os
import signal
import subprocess
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from defectflow.cli.main import app
from defectflow.errors import InputError, OutageError, ServiceError
from defectflow.steps import notify
from defectflow.steps.alert import alert
from defectflow.steps.monitor import monitor
from tests.cli.commands import COMMAND
from tests.cli.conftest import HOSTILE
from tests.cli.conftest import page as page
from tests.making import write
from tests.monitoring.drifting_line import Line, card, picture
from tests.runtime.small_model import write_small_model


@pytest.fixture
def line(tmp_path):
    return Line(tmp_path / "record")


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
def test_from_predict_to_exit_code_3_with_a_model_that_has_no_frame_check(tmp_path):
    model = write_small_model(tmp_path / "model")
    record = tmp_path / "record"
    for change, code in (("steady", 0), ("dim", 3)):
        files = [write(tmp_path / change / f"{seed}.png", picture(seed, change)) for seed in range(20)]
        for number in range(280):
            os.link(tmp_path / change / f"{number % len(files)}.png", tmp_path / change / f"copy{number:03}.png")
        call("predict", model, tmp_path / change, "--record", record)
        answer = call("monitor", record, "--json")
        result = json.loads(answer.stdout)
        assert (answer.exit_code, result["drift"]) == (code, bool(code)) and Path(result["report"]).is_file()
    light, focus, *_ = result["signals"]
    assert (light["name"], light["drifted"], focus["drifted"], focus["since"]) == ("light", True, False, None)
    assert "% darker than at first" in call("monitor", record).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--since", "yesterday"], "--since takes a time"),
        (["--page", "record/record.sqlite"], "--page takes the name of an .html file"),
        (["--notify"], "needs the webhook's URL"),
        (["--timezone", "UTC"], "needs --cron"),
        (["--cron", "0 * * *"], "five fields"),
    ],
)
def test_bad_options_name_their_cause(line, arguments, cause):
    line.run(1)
    with pytest.raises(InputError, match=cause):
        call("monitor", line.folder, *arguments)


def test_a_folder_that_is_no_record_is_refused_and_left_alone(tmp_path):
    with pytest.raises(InputError, match="is not a record"):
        call("monitor", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_page_that_cannot_be_written_does_not_hide_the_drift(line):
    line.run(300, "dim")
    (line.folder / "monitor").touch()
    answer = call("monitor", line.folder)
    assert answer.exit_code == 3 and "cannot be written" in answer.stdout


def test_the_webhook_hears_of_each_episode_once(line, webhook, monkeypatch):
    url, received = webhook
    monkeypatch.setenv(notify.VARIABLE, url)
    monkeypatch.setattr(notify, "_PAUSES", ())

    def told():
        count = len(received)
        call("monitor", line.folder, "--notify")
        return [(each["episode"]["signals"], each["episode"]["until"] is None) for each in received[count:]]

    line.run(300, station="<a>")
    assert told() == []
    line.run(350, "dim", station="<a>")
    with pytest.raises(OutageError):
        told()
    assert told() == [(["light"], True)]
    assert received[-1]["text"].startswith("&lt;a&gt;, plates: the line has drifted since")
    assert (received[-1]["outcome"], received[-1]["model"], received[-1]["station"]) == ("drift", "plates", "<a>")
    for change in ("dim", "steady"):
        line.run(400, change, station="<a>")
        assert told() == []
    line.run(400, "blurred", station="<a>")
    line.run(400, station="<a>")
    assert told() == [(["focus"], False)]
    line.run(400, "dim", station="<a>")
    assert (told(), told()) == ([(["light"], True)], [])


@pytest.fixture
def sent(line, monkeypatch):
    """Check the line, and return the stations of the messages that the check sends."""

    def check():
        messages = []
        monkeypatch.setattr(notify, "notify", messages.append)
        alert(line.folder, monitor(line.folder))
        return [message.station for message in messages]

    return check


def test_an_episode_is_not_told_again_while_a_version_of_another_input_size_takes_over(line, sent):
    line.run(300, "dim")
    assert sent() == [None]
    line.run(10, "dim", model=replace(card(2), input_size=2 * card().input_size))
    assert [sent(), sent(), sent()] == [[], [], []]


def test_an_episode_that_came_and_went_is_told_also_at_a_station_that_is_new(line, sent):
    line.run(0)
    assert sent() == []
    for station in ("a", "b"):
        line.run(300, "dim", station=station)
        line.run(400, station=station)
        assert sent() == [station]


def test_a_webhook_that_has_moved_has_not_taken_the_message(monkeypatch):
    class Moved(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(301)
            self.send_header("Location", "/new")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Moved) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv(notify.VARIABLE, f"http://127.0.0.1:{server.server_port}/old")
        with pytest.raises(ServiceError, match="has moved"):
            notify.notify(notify.failure_message("plates", "a cause"))


def test_the_page_in_a_browser(line, page):
    line.run(400, station=HOSTILE)
    line.run(400, "dim", station=HOSTILE, errors=0.3)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(json.loads(call("monitor", line.folder, "--json").stdout)["report"]).as_uri())
    assert page.inner_text("h1") == "The line has drifted" and HOSTILE in page.inner_text("h2")
    assert "% darker" in page.inner_text("[data-signal=light]") and "Steady" in page.inner_text("[data-signal=focus]")
    assert "the <b>file</b> is empty" in page.inner_text("header") and page.locator("img[src=x], b, i").count() == 0

    level = """image => {
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        context.drawImage(image, 0, 0, 1, 1);
        return context.getImageData(0, 0, 1, 1).data[0];
    }"""
    before = [image.evaluate(level) for image in page.locator(".before img").all()]
    after = [image.evaluate(level) for image in page.locator(".after img").all()]
    assert len(before) == len(after) == 3 and 0 < max(after) < min(before)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.slow
def test_a_schedule_tells_of_drift_once_and_of_a_lost_record_once(line, webhook, tmp_path):
    url, received = webhook
    line.run(300, "dim")
    environment = os.environ | {notify.VARIABLE: url, "XDG_STATE_HOME": str(tmp_path / "state")}
    command = [*COMMAND, "monitor", line.folder, "--cron", "* * * * *"]
    page = line.folder / "monitor" / "drift.html"

    def wait_for(condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline and schedule.poll() is None
            time.sleep(0.5)

    with subprocess.Popen(command, env=environment) as schedule:
        try:
            wait_for(lambda: len(received) == 2)  # the webhook fails the first time
            assert subprocess.run(command, env=environment, capture_output=True).returncode == 1
            page.unlink()
            wait_for(page.exists)
            (line.folder / "record.sqlite").unlink()
            wait_for(lambda: len(received) == 3)
            time.sleep(80)
        finally:
            schedule.send_signal(signal.SIGTERM)
    assert [each["outcome"] for each in received] == ["drift", "drift", "failed"]
    assert "is not a record" in received[-1]["error"]
