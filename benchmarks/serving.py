"""Images a second through `defectflow serve`, under 8 clients and 5 model swaps, against the same model in process.

Usage: python -m benchmarks.serving MODEL_DIR IMAGES [SECONDS] [--record] [--page]
"""

import argparse
import http.client
import itertools
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil

from defectflow.files import staged
from defectflow.runtime import Card, Inspector
from defectflow.runtime.batch import find_images, inspect_each

CLIENTS = 8
SWAPS = 5


def in_process(model: Path, images: list[bytes], seconds: float) -> float:
    inspector = Inspector.load(model, threads=1)
    end = time.monotonic() + seconds
    offered = itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(images))
    return sum(1 for _ in inspect_each(inspector.inspect, offered)) / seconds


def client(address: str, images: list[bytes], seconds: float) -> list[float]:
    """The time of each request."""
    link = http.client.HTTPConnection(address)
    end = time.monotonic() + seconds
    times = []
    for image in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(images)):
        start = time.perf_counter()
        link.request("POST", "/predict", image)
        response = link.getresponse()
        if response.status != 200 or not response.read():
            raise SystemExit(f"A request failed with {response.status}.")
        times.append(time.perf_counter() - start)
    return times


def operator(address: str, seconds: float) -> None:
    """Ask for what an open page does, with its pauses."""
    link = http.client.HTTPConnection(address)

    def get(path: str) -> bytes:
        link.request("GET", path)
        return link.getresponse().read()

    end = time.monotonic() + seconds
    fetched = set()
    while time.monotonic() < end:
        start = time.monotonic()
        state = json.loads(get("/page/state"))
        for part in [state["last"], *state["rejects"]]:
            if part["key"] not in fetched and time.monotonic() < start + 0.1:
                fetched.add(part["key"])
                get(f"/page/pictures/{part['key']}")
        time.sleep(max(0.3, 2 * (time.monotonic() - start)))


def install(model: Path, line: Path, version: int) -> None:
    with staged(line) as draft:
        card = Card.load(shutil.copytree(model, draft))
        replace(card, lineage=card.lineage | {"version": version}).save(draft)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("seconds", type=float, nargs="?", default=60)
    parser.add_argument("--record", action="store_true", help="keep a record")
    parser.add_argument("--page", action="store_true", help="with an operator's page open")
    arguments = parser.parse_args()
    model = arguments.model
    seconds = arguments.seconds
    images = [file.read_bytes() for file in find_images(arguments.images)[:200]]
    direct = in_process(model, images, seconds / 6)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(CLIENTS + 1) as pool:
        line = Path(scratch, "model")
        install(model, line, 0)
        command = [sys.executable, "-m", "defectflow", "serve", str(line), "--port=0", "--poll=1"]
        command += ["--record", str(Path(scratch, "record"))] if arguments.record else []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                (address,) = re.findall(r"http://(\S+)", server.stdout.readline())
                alone = statistics.median(client(address, images, seconds / 20))
                process = psutil.Process(server.pid)
                before = sum(process.cpu_times()[:2])
                page = pool.submit(operator, address, seconds if arguments.page else 0)
                clients = [pool.submit(client, address, images, seconds) for _ in range(CLIENTS)]
                for version in range(1, SWAPS + 1):
                    time.sleep(seconds / (SWAPS + 1))
                    install(model, line, version)
                served = sum(len(each.result()) for each in clients) / seconds
                cpu = (sum(process.cpu_times()[:2]) - before) / (served * seconds)
                page.result()
            finally:
                server.terminate()
    print(f"In process {direct:.0f} images a second; served {served:.0f}, which is {served / direct:.0%}. None failed.")
    print(f"One client alone waits a median of {1000 * alone:.1f} ms.")
    print(f"Under load, the server spends {1000 * cpu:.2f} ms of CPU time on an image.")


if __name__ == "__main__":
    main()
