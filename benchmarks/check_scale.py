"""The time and peak memory of `defectflow check` as a dataset grows.

Usage: python -m benchmarks.check_scale NEU_DET SCRATCH [COUNT...]

Each image is a 200 px blend of two random NEU-DET images with a VOC label, and every twentieth is a flipped copy.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from defectflow.runtime.images import Pixels, read_image

LABEL = (
    "<annotation><size><width>200</width><height>200</height></size>"
    + "".join(
        f"<object><name>class{{0}}</name><bndbox><xmin>{x}</xmin><ymin>10</ymin><xmax>{x + 60}</xmax>"
        "<ymax>150</ymax></bndbox></object>"
        for x in (10, 120)
    )
    + "</annotation>"
)


def blend(sources: list[Pixels], index: int) -> Pixels:
    if index % 20 == 19:
        return np.fliplr(blend(sources, index - 1))
    random = np.random.default_rng(index)
    first, second = (
        np.roll(sources[n], random.integers(200, size=2), (0, 1)) for n in random.integers(len(sources), size=2)
    )
    return np.asarray(cv2.addWeighted(first, 0.5, second, 0.5, 0))


def grow(folder: Path, sources: list[Pixels], count: int) -> None:
    for index in range(len(list(folder.glob("*.xml"))), count):
        cv2.imwrite(str(folder / f"{index}.jpg"), blend(sources, index))
        (folder / f"{index}.xml").write_text(LABEL.format(index // 20 % 6))


def measure(folder: Path, cache: str) -> str:
    start = time.monotonic()
    command = [sys.executable, "-m", "defectflow", "check", str(folder), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"DEFECTFLOW_CACHE": cache})
    _, status, usage = os.wait4(process.pid, 0)
    return f"{time.monotonic() - start:.1f} s, {usage.ru_maxrss / 1000:.0f} MB" + " (failed)" * bool(status)


def main() -> None:
    neu_det, folder, *counts = sys.argv[1:]
    sources = [read_image(file) for file in sorted(Path(neu_det).rglob("*.jpg"))]
    Path(folder).mkdir(parents=True)
    for count in map(int, counts or ["5000", "20000", "50000"]):
        with tempfile.TemporaryDirectory() as cache:
            grow(Path(folder), sources, count)
            first = measure(Path(folder), cache)
            grow(Path(folder), sources, count + count // 100)
            print(f"| {count:,} | {first} | {measure(Path(folder), cache)} |", flush=True)


if __name__ == "__main__":
    main()
