"""What a record costs `predict`, and how a record of a million rows is written, searched and exported.

Usage: python -m benchmarks.recording cost|million MODEL_DIR IMAGES [COUNT]
"""

import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

from defectflow.recording.database import DATABASE_FILE
from defectflow.recording.entries import Entry, Origin
from defectflow.recording.recorder import Recorder
from defectflow.recording.settings import RecordSettings
from defectflow.runtime import Inspector
from defectflow.runtime.batch import find_images

ROUNDS = 5


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measured(*arguments: object) -> Usage:
    """Run a command, and return its time and its peak of memory."""
    own = psutil.Process()
    before = own.cpu_times()
    start = time.perf_counter()
    peak = 0
    with psutil.Popen([sys.executable, "-m", "defectflow", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode not in (0, 2):
        raise SystemExit(f"{arguments[0]} ended with {process.returncode}.")
    after = own.cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Usage(time.perf_counter() - start, cpu, peak / 1e6)


def cost(scratch: Path, model: Path, images: Sequence[Path], count: int = 2000) -> None:
    (scratch / "images").mkdir()
    for number, image in zip(range(count), itertools.cycle(images)):
        shutil.copy(image, scratch / "images" / f"{number}{image.suffix}")
    command = ("predict", model, scratch / "images", "--json")
    pairs = [(measured(*command), measured(*command, "--record", scratch / str(each))) for each in range(ROUNDS)]
    kept = sum(1 for _ in (scratch / "0").glob("images/*/*"))
    print(f"{count} images, of which the record keeps {kept}. Medians of {ROUNDS} rounds, with the start:")
    for clock in ("seconds", "cpu_seconds"):
        plain, recorded = (statistics.median(getattr(pair[side], clock) for pair in pairs) for side in (0, 1))
        print(f"{clock:12} {plain:.2f} without, {recorded:.2f} with: {1 - plain / recorded:.1%} of the throughput")


def million(scratch: Path, model: Path, images: Sequence[Path], count: int = 1_000_000) -> None:
    inspector = Inspector.load(model)
    spread = images[:: max(1, len(images) // 50)]
    entries = [Entry.of(inspector.inspect(i, for_record=True), inspector.card, None, 0.01, Origin()) for i in spread]
    folder = scratch / "record"
    memory = []
    with Recorder(RecordSettings(folder)) as recorder:
        for number, entry in zip(range(count), itertools.cycle(entries)):
            origin = Origin(f"inbox/cam1_{number:08}.png", f"SN{number:08}", f"S{number % 4}", 1.8e9 + number)
            recorder.add_entry(replace(entry, origin=origin))
            while recorder.waiting > 5000:
                time.sleep(0.01)
            if (number + 1) % (count // 5) == 0:
                memory.append(f"{psutil.Process().memory_info().rss / 1e6:.0f}")
    size = (folder / DATABASE_FILE).stat().st_size
    print(f"{count:,} rows take {size / 1e6:,.0f} MB. The writer's memory after each fifth: {', '.join(memory)} MB")
    middle = f"{count // 2:08}"
    searches = {
        "by id": [f"sn{middle}"],
        "by file name": [f"cam1_{middle}.png"],
        "by a piece of a name": [f"*{middle}*"],
        "the newest rejects of a station": ["--verdict", "NG", "--station", "S1"],
        "a hundredth as .xlsx": ["--last", str(count // 100), "--export", str(scratch / "some.xlsx")],
        "all as .csv": ["--export", str(scratch / "all.csv")],
    }
    for title, arguments in searches.items():
        usage = measured("record", folder, *arguments)
        print(f"{title:32} {usage.seconds:6.2f} s  {usage.cpu_seconds:6.2f} CPU s  {usage.megabytes:4.0f} MB")


def main() -> None:
    job, model, images, *count = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {"cost": cost, "million": million}
        jobs[job](Path(scratch), Path(model), find_images(Path(images)), *map(int, count))


if __name__ == "__main__":
    main()
