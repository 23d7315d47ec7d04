"""The CPU time of reading labels in each format, from an empty cache and again. No photo is decoded.

Usage: python -m tests.data.time_readers [COUNT...]

Each image has three boxes. Masks and brush strokes are 640 x 480 px.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import cv2

from defectflow.data.formats.annotations import read_annotations
from defectflow.data.formats.pictures import sort_pictures
from tests.data.labelling import EVERY_WRITER, brush, drawn, task
from tests.making import write

FORMATS = ("voc", "yolo", "coco", "panoptic", "csv", "excel", "rectangles", "brushes", "masks")
SIZE = (640, 480)
BOXES = [("crack", 2, 2, 30, 20), ("dent", 40, 10, 60, 50), ("crack", 70, 40, 94, 62)]
LARGE_BOXES = [(name, *(6 * value for value in corners)) for name, *corners in BOXES]


def write_labels(name: str, root: Path, stems: list[str]) -> None:
    if name == "masks":
        mask = cv2.imencode(".png", drawn(*((255, *box[1:]) for box in LARGE_BOXES), size=SIZE))[1].tobytes()
        for stem in stems:  # with bytes after its end, so that the cache has not seen it
            write(root / f"masks/{stem}.png", mask + stem.encode())
    elif name == "brushes":
        strokes = [brush(*box, size=SIZE) for box in LARGE_BOXES]
        write(root / "export.json", json.dumps([task(f"{stem}.png", *strokes) for stem in stems]))
    else:
        EVERY_WRITER[name](root, dict.fromkeys(stems, BOXES))


def seconds(root: Path, stems: list[str]) -> float:
    """The CPU time of this process and its workers."""
    labels = [file.relative_to(root).as_posix() for file in root.rglob("*.*")]
    files = sorted([*labels, *(f"images/{stem}.png" for stem in stems)])
    start = sum(os.times()[:4])
    said = read_annotations(root, sort_pictures(root, files), None)
    spent = sum(os.times()[:4]) - start
    if sum(len(entries[0].boxes) for entries in said.entries.values()) != len(BOXES) * len(stems):
        raise RuntimeError("Not every box was read.")
    return spent


def main() -> None:
    for name in FORMATS:
        cells = []
        for count in map(int, sys.argv[1:] or ["500", "5000"]):
            with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
                os.environ["DEFECTFLOW_CACHE"] = cache
                stems = [f"part{index}" for index in range(count)]
                write_labels(name, Path(root), stems)
                cells.append(f"{seconds(Path(root), stems):.2f} s, {seconds(Path(root), stems):.2f} s")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
