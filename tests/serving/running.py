"""A real server with a model that needs no training, whose names hold markup."""

import os
import re
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from subprocess import Popen

import httpx

from defectflow.runtime import Card
from tests.cli.commands import COMMAND, background, wait_until
from tests.runtime.small_model import write_small_model

TOKEN = "a+b/c=d&e f%-0123456789"
CLASS = '<img src=x onerror=alert(1)> "气孔\\'
MODEL = "<b>welds</b>"


@dataclass
class Server:
    process: Popen
    address: str
    client: httpx.Client
    """It sends the token."""


def write_marked_up_model(folder, **changes):
    card = Card.load(write_small_model(folder))
    replace(card, **{"classes": (CLASS,), "lineage": {"name": MODEL, "version": 1}, **changes}).save(folder)
    return folder


def shifts_far_from_now():
    """So that no shift ends during a test."""
    return f"--shifts={(datetime.now().hour + 12) % 24}"


@contextmanager
def served(folder, *arguments, token="", port=0):
    """Serve `folder`/model, which is written if it is not there."""
    if not (folder / "model").exists():
        write_marked_up_model(folder / "model")
    log = folder / "log"
    log.write_text("")
    command = [*COMMAND, "serve", "model", "--port", port, "--poll", 0.1, shifts_far_from_now(), *arguments]
    with background(command, folder, log, env=os.environ | {"DEFECTFLOW_TOKEN": token}) as process:
        wait_until(lambda: "/predict" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        address = re.search(r"http://\S+", log.read_text())[0]
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with httpx.Client(base_url=address, headers=headers, timeout=60) as client:
            yield Server(process, address, client)
    assert "Traceback" not in log.read_text()
