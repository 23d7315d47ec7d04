import http.client
import json
import socket
import struct
import sys
import time
import zlib
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.cli.commands import background, wait_until
from tests.runtime.small_model import DARK, write_small_model

WITH_SMALL_LIMITS = """
from defectflow.cli.main import main
from defectflow.serving import connections, uploads

connections.HEADER_SECONDS = connections.FIRST_BYTE_SECONDS = 1
connections.MAX_CONNECTIONS = 8
uploads.MAX_HELD = 2**20
main()
"""
POST = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The process and its address."""
    folder = tmp_path_factory.mktemp("serving")
    log = folder / "log"
    command = [sys.executable, "-c", WITH_SMALL_LIMITS, "serve", write_small_model(folder / "model"), "--port", 0]
    with background(command, folder, log) as process:
        wait_until(lambda: "/predict" in log.read_text() or process.poll() is not None)
        yield psutil.Process(process.pid), ("127.0.0.1", int(log.read_text().rsplit(":", 1)[1].split("/")[0]))
    assert "Traceback" not in log.read_text()


def post(link, body):
    link.request("POST", "/predict", body)
    response = link.getresponse()
    return response.status, json.loads(response.read())


def is_dropped(link, drip=b""):
    """Whether the server closes the connection within 4 s, while `drip` is sent again and again."""
    link.settimeout(0.1)
    deadline = time.monotonic() + 4
    while time.monotonic() < deadline:
        try:
            with suppress(TimeoutError):
                link.sendall(drip)
                if not link.recv(2**16):
                    return True
        except ConnectionError:
            return True
    return False


@pytest.mark.parametrize(
    ("start", "drip"),
    [
        (b"", b""),
        (POST + b"X-Slow: ", b"a"),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + POST + b"X-Slow: ", b"a"),
        (POST + b"Content-Length: 999999999\r\n\r\n", b"a"),
    ],
    ids=["silence", "slow headers", "slow headers after an answer", "a refused body"],
)
def test_a_stalled_connection_is_dropped(server, start, drip):
    with socket.create_connection(server[1]) as link:
        link.sendall(start)
        assert is_dropped(link, drip)


def test_the_limit_on_headers_is_none_on_a_body_or_on_a_pause_between_requests(server):
    def slowly():
        yield DARK[:10]
        time.sleep(1.3)
        yield DARK[10:]

    link = http.client.HTTPConnection(*server[1])
    assert post(link, slowly())[0] == 200
    time.sleep(1.3)
    assert post(link, DARK)[0] == 200


def test_stalled_connections_keep_no_client_out(server):
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(server[1])) for _ in range(20)]
        assert post(http.client.HTTPConnection(*server[1]), DARK)[0] == 200
        assert len(server[0].net_connections()) <= 10 < len(stalled)


def test_bodies_share_a_budget_and_give_it_back(server):
    link = http.client.HTTPConnection(*server[1])
    assert post(link, DARK.ljust(2**20 + 1))[0] == 429
    assert [post(link, DARK.ljust(2**19))[0] for _ in range(3)] == [200] * 3


def test_a_small_file_of_a_huge_picture_is_an_error_without_being_decoded(server):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 16_384, 16_384, 1, 0, 0, 0, 0))
    huge = DARK[:8] + header + chunk(b"IDAT" + zlib.compress(bytes(16_384 * 2049), 1)) + chunk(b"IEND")
    status, answer = post(http.client.HTTPConnection(*server[1]), huge)
    assert (status, answer["verdict"]) == (422, "ERROR") and "16384 × 16384" in answer["error"]
