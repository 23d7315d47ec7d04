"""What the commands do on Windows, and beside native libraries that print as Python ends."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from defectflow.cli.main import app
from defectflow.errors import InputError
from defectflow.steps import preflight
from tests.making import write

CHATTER = """
import atexit, ctypes, os
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc.__cxa_atexit(libc.puts, ctypes.c_void_p(libc.strdup(b"leaked type")), None)
atexit.register(os.write, 2, b"leaked function")
from defectflow.cli.main import main
main()
"""


@pytest.mark.parametrize("command", ["run", "search", "ablate default", "schedule --cron @daily", "ui"])
def test_on_windows_a_command_that_cannot_work_says_so_before_it_writes(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preflight, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("It starts a server."))
    settings = write(tmp_path / "params.yaml", "model.name: welds")
    error = CliRunner().invoke(app, command.split()).exception
    assert isinstance(error, InputError) and "needs Linux, macOS or WSL" in str(error)
    assert list(tmp_path.iterdir()) == [settings]


@pytest.mark.parametrize(("argument", "code", "last_words"), [("--version", 0, "defectflow "), ("run", 2, "Error: ")])
def test_nothing_is_printed_after_the_result(tmp_path, argument, code, last_words):
    command = [sys.executable, "-c", CHATTER, argument]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == code and done.stdout.splitlines()[-1].startswith(last_words), done.stdout
