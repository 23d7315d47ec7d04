"""Inputs of a size that no public dataset here has, drawn from a seed.

Usage: python -m benchmarks.large_inputs frames NEW_FOLDER    4096 × 2160 frames with 20 px defects, through `run`
       python -m benchmarks.large_inputs memory NEW_FOLDER    peak memory in training on 5,000 and 20,000 images
"""

import json
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.commands import defectflow, run
from defectflow.config.train import TrainParams
from defectflow.data.examples import Example

_SIDE = 20
_KINDS = ("pit", "crack")


def draw(path: Path, seed: int, width: int, height: int) -> Example:
    """Brushed metal with harmless rivets. Two of three parts have three defects."""
    random = np.random.default_rng(seed)
    shading = cv2.resize(random.uniform(100, 160, (9, 16)), (width, height), interpolation=cv2.INTER_CUBIC)
    grain = cv2.resize(random.normal(0, 6, (height // 2, width // 32)), (width, height))
    image = cv2.cvtColor((shading + grain).astype(np.uint8), cv2.COLOR_GRAY2BGR)
    image[..., 0] += 9  # in colour, which takes three times the memory
    rivets, defects = (random.integers(_SIDE, (width - _SIDE, height - _SIDE), (n, 2)) for n in (4, 3 * bool(seed % 3)))
    for x, y in rivets.tolist():
        cv2.circle(image, (x, y), _SIDE // 2, (70,) * 3, 4, cv2.LINE_AA)
    kinds = random.choice(_KINDS, len(defects))
    for (x, y), kind in zip(defects.tolist(), kinds, strict=True):
        if kind == "pit":
            cv2.circle(image, (x, y), _SIDE // 2, (70,) * 3, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.line(
                image, (x - _SIDE // 2, y - _SIDE // 2), (x + _SIDE // 2, y + _SIDE // 2), (60,) * 3, 2, cv2.LINE_AA
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image)
    boxes = np.hstack([defects - _SIDE / 2, defects + _SIDE / 2]).astype(np.float32)
    return Example(
        path.parent, path.name, path.name, path.name, width, height, 8, boxes, kinds, np.zeros(len(boxes), bool)
    )


def frames(folder: Path) -> None:
    for seed in range(60):
        example = draw(folder / f"photos/{seed}.jpg", seed, 4096, 2160)
        shapes = [
            {"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            for name, box in zip(example.classes.tolist(), example.boxes.tolist(), strict=True)
        ]
        example.path.with_suffix(".json").write_text(json.dumps({"imagePath": example.file, "shapes": shapes}))
    defectflow(folder, "init", "project", "--data", "photos")
    result = run(folder / "project", "train.minutes=2", "gate.min_defective_parts=5", "gate.max_latency_ms=500")
    timing = next(check["message"] for check in result["checks"] if "latency" in check["name"])
    print(result["outcome"], result["test"], result["seconds"], timing, sep="\n")


def _peak_in_training(examples: list[Example], count: int, checkpoint: Path) -> float:
    """In GB, after one epoch. Each file is listed many times, and each listing is decoded and cached as its own."""
    from defectflow.training import loop
    from defectflow.training.plan import TrainingData, make_plan

    training = [replace(examples[index % len(examples)]) for index in range(count)]
    list(loop.train(TrainingData(training, examples[:20], make_plan(training, (), TrainParams(epochs=1))), checkpoint))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def memory(folder: Path) -> None:
    examples = [draw(folder / f"{seed}.jpg", seed, 640, 640) for seed in range(100)]
    for count in (5_000, 20_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            peak = fresh.submit(_peak_in_training, examples, count, folder / f"{count}.pt").result()
        print(f"{count:,} images: {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    chosen: Any = {"frames": frames, "memory": memory}[sys.argv[1]]
    chosen(Path(sys.argv[2]).resolve())
