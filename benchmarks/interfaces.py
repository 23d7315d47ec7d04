"""The time of each command and of the Python call, in a project that has a champion. Medians of 3, whole process.

Usage: python -m benchmarks.interfaces PROJECT [SETTING=VALUE...]    with the settings of its last run
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import defectflow, overrides
from defectflow.files import remove
from defectflow.runtime import Inspector
from defectflow.runtime.batch import find_images

_ROUNDS = 3
_CALLS = 200


def timed(project: Path, made: Path, *arguments: str | Path) -> None:
    """Time a command. What it has `made` is removed before each round."""
    seconds = []
    for _ in range(_ROUNDS):
        remove(made)
        start = time.perf_counter()
        defectflow(project, *arguments)
        seconds.append(time.perf_counter() - start)
    print(f"| {arguments[0]} | {statistics.median(seconds):.2f} s |", flush=True)


def main() -> None:
    project = Path(sys.argv[1]).resolve()
    settings = overrides(*sys.argv[2:])
    data = project / "data"
    images = find_images(data)
    print(f"{len(images)} images, {sum(image.stat().st_size for image in images) / 1e6:.0f} MB")
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made.json")
        model = Path(scratch, "model")
        timed(project, model, "pull", model)
        commands: list[tuple[str | Path, ...]] = [
            ("init", made, "--data", data),
            ("check", *settings),
            ("convert", data, made, *settings),
            ("run", *settings),
            ("models",),
            ("compare",),
            ("restore", "1", made),
            ("predict", model, images[0]),
            ("predict", model, data),
        ]
        for arguments in commands:
            timed(project, made, *arguments)
        inspector = Inspector.load(model)
        start = time.perf_counter()
        sample = images[:: max(len(images) // _CALLS, 1)]
        for image in sample:
            inspector.inspect(image)
        print(f"| Inspector.inspect | {1000 * (time.perf_counter() - start) / len(sample):.1f} ms |")


if __name__ == "__main__":
    main()
