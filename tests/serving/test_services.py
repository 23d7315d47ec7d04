"""The files in infra/line. No service manager runs here, so their commands are run as one would."""

import shlex
import shutil
import signal
import sys
from configparser import ConfigParser
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest

from defectflow.recording.reader import Record
from tests.cli.commands import COMMAND, background, execute, free_port, wait_until
from tests.making import write
from tests.runtime.small_model import BRIGHT, write_small_model

SERVICES = Path(__file__).parents[2] / "infra/line"
pytestmark = pytest.mark.slow


def arguments_of(file):
    """What follows `defectflow` in a service's command."""
    if file.suffix == ".xml":
        return shlex.split(ElementTree.parse(file).findtext("arguments").removeprefix("-m defectflow"))
    unit = ConfigParser()
    unit.read(file)
    return shlex.split(unit["Service"]["ExecStart"])[1:]


def test_systemd_accepts_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze on the PATH")
    units = [
        write(tmp_path / unit.name, unit.read_text().replace("/opt/defectflow-line/bin/defectflow", sys.executable))
        for unit in SERVICES.glob("systemd/*")
    ]
    assert "defectflow" not in execute(["systemd-analyze", "verify", *units], tmp_path).err


@pytest.mark.parametrize("command", ["serve", "watch"])
@pytest.mark.parametrize(
    ("file", "stop"), [("systemd/defectflow-{}.service", signal.SIGTERM), ("windows/defectflow-{}.xml", signal.SIGINT)]
)
def test_a_service_judges_records_and_stops_cleanly(command, file, stop, tmp_path):
    arguments = [word.removeprefix("/srv/") for word in arguments_of(SERVICES / file.format(command))]
    write_small_model(tmp_path / "model")
    write(tmp_path / "inbox/part.png", BRIGHT)
    log = tmp_path / "log"
    port = free_port()
    with background([*COMMAND, *arguments, *(["--port", port] * (command == "serve"))], tmp_path, log) as service:
        if command == "serve":
            wait_until(lambda: "/predict" in log.read_text(), 60)
            httpx.post(f"http://127.0.0.1:{port}/predict", content=BRIGHT, timeout=60)
        else:
            wait_until((tmp_path / "inbox/verdicts/part.png.json").exists, 60)
        service.send_signal(stop)
        assert service.wait(30) in (0, 128 + stop) and "Traceback" not in log.read_text()
    with Record(tmp_path / "record") as record:
        assert [part.verdict for part in record.parts()] == ["NG"]
