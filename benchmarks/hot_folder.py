"""`defectflow watch` under kills and model swaps, and its delay beyond the model's own time.

Usage: python -m benchmarks.hot_folder kills|delay MODEL_DIR IMAGES [COUNT]
"""

import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.serving import install
from defectflow.recording.reader import Record
from defectflow.results import JsonObject
from defectflow.runtime.batch import find_images

KILLS = 20
SWAPS = 3


@dataclass(frozen=True)
class Line:
    """A scratch folder with a model, an inbox and a record."""

    folder: Path

    @property
    def inbox(self) -> Path:
        return self.folder / "inbox"

    @contextmanager
    def watching(self) -> Iterator[subprocess.Popen[str]]:
        """Run `watch` through a block, and kill it at the end."""
        self.inbox.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "defectflow", "watch", "model", "inbox", "--record", "record", "--poll", "0.1"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                if not (process.stdout and process.stdout.readline().startswith("Watching")):
                    raise SystemExit("watch did not start.")
                yield process
            finally:
                process.kill()

    def drop(self, number: int, image: Path) -> Path:
        """Write an image into the inbox in two pieces, and return where its verdict will be."""
        data = image.read_bytes()
        name = f"{number:06}{image.suffix}"
        with (self.inbox / name).open("wb", buffering=0) as file:
            file.write(data[: len(data) // 2])
            file.write(data[len(data) // 2 :])
        return self.inbox / "verdicts" / f"{name}.json"

    def take_verdicts(self) -> list[JsonObject]:
        """Read and delete the verdict files, as a controller does. So one that is given twice is seen twice."""
        verdicts = []
        for path in (self.inbox / "verdicts").glob("**/*.json"):
            verdicts.append(json.loads(path.read_bytes()))
            path.unlink()
        return verdicts

    def rows(self) -> int:
        with Record(self.folder / "record") as record:
            return record.count()


def wait_for(condition: Callable[[], object], pause: float, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"watch did not get there in {seconds} s.")
        time.sleep(pause)


def run_with_kills(line: Line, model: Path, images: Sequence[Path], count: int, seed: int = 0) -> list[JsonObject]:
    """Drop images while `watch` is killed in mid-work and its model is swapped. Return each verdict that appeared."""
    chance = random.Random(seed)
    verdicts: list[JsonObject] = []
    version = 1
    install(model, line.folder / "model", version)

    def drop_all(numbers: Sequence[int]) -> None:
        for number in numbers:
            line.drop(number, images[number % len(images)])
            time.sleep(0.001)

    def has_taken(wanted: float) -> bool:
        verdicts.extend(line.take_verdicts())
        return len(verdicts) >= wanted

    for life, share in enumerate(np.array_split(np.arange(count), KILLS + 1)):
        numbers = share.tolist()
        with ThreadPoolExecutor(1) as camera, line.watching():
            if life and life % (KILLS // (SWAPS + 1) + 1) == 0:
                version += 1
                install(model, line.folder / "model", version)
            camera.submit(drop_all, numbers)
            if life < KILLS:
                wanted = numbers[0] + chance.uniform(0.1, 0.8) * len(numbers)
                wait_for(lambda: has_taken(wanted), 0.02)  # noqa: B023
            else:
                wait_for(lambda: has_taken(count) and line.rows() >= count, 0.1)
                time.sleep(1)  # for any verdict too many
    return verdicts + line.take_verdicts()


def kills(line: Line, model: Path, images: Sequence[Path], count: int = 5000) -> None:
    verdicts = run_with_kills(line, model, images, count)
    files = {verdict["file"] for verdict in verdicts}
    print(f"{count} images, {KILLS} kills: {len(verdicts)} verdicts on {len(files)} files, and {line.rows()} rows")
    print(f"Verdicts by version: {dict(Counter(verdict['version'] for verdict in verdicts))}")


def delay(line: Line, model: Path, images: Sequence[Path], count: int = 300) -> None:
    shutil.copytree(model, line.folder / "model")
    chance = random.Random(0)
    waits = []
    with line.watching():
        for number, image in zip(range(count), itertools.cycle(images)):
            time.sleep(chance.uniform(0.02, 0.1))
            verdict = line.drop(number, image)
            start = time.perf_counter()
            wait_for(verdict.exists, 0.001)
            waits.append(1000 * (time.perf_counter() - start))
        wait_for(lambda: line.rows() == count, 0.1)
    with Record(line.folder / "record") as record:
        own = [part.milliseconds for part in record.parts()]
    median, p95, most = np.percentile(np.subtract(waits, own), [50, 95, 100])
    print(f"The model takes {np.median(own):.1f} ms. From a closed file to its verdict, over {count} images:")
    print(f"{median:.0f} ms more at the median, {p95:.0f} ms at p95, {most:.0f} ms at most")


def main() -> None:
    job, model, images, *count = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {"kills": kills, "delay": delay}
        jobs[job](Line(Path(scratch)), Path(model), find_images(Path(images)), *map(int, count))


if __name__ == "__main__":
    main()
