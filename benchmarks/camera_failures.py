"""What the frame check catches, how often it cries wolf, and what it costs.

Usage: python -m benchmarks.camera_failures verdicts PROJECT...   on the test split of each project's champion
       python -m benchmarks.camera_failures timing PROJECT...     on those frames, and on one of 4096 × 2160

Give two projects or more to `verdicts`: each is the others' wrong product. PROJECT=MODEL_FOLDER scores that folder
in place of the champion. The projects must keep their runs locally.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.commands import defectflow
from benchmarks.large_inputs import draw
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.export.frames import fit_frame_check
from defectflow.runtime import Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.images import Pixels, read_image

Change = Callable[[Pixels, np.random.Generator], Pixels]
_LARGE = (4096, 2160)
_TIMED_FRAMES = 200


def _levels(values: Any) -> Pixels:
    return np.asarray(np.clip(values, 0, 255).round(), np.uint8)


def _half_black(image: Pixels, random: np.random.Generator) -> Pixels:
    covered = image.copy()
    turned = np.rot90(covered, int(random.integers(4)))
    turned[: len(turned) // 2] = 0
    return covered


def _twice_the_view(surroundings: int, image: Pixels, _: np.random.Generator) -> Pixels:
    height, width = image.shape[:2]
    wide = cv2.copyMakeBorder(image, height // 2, height // 2, width // 2, width // 2, surroundings)
    return cv2.resize(wide, (width, height), interpolation=cv2.INTER_AREA)


def _flicker(image: Pixels, random: np.random.Generator) -> Pixels:
    """Dark bands, as a rolling shutter makes of a pulsing lamp."""
    phase = np.linspace(0, 10 * np.pi, len(image), dtype=np.float32) + np.float32(random.uniform(0, 2 * np.pi))
    return _levels(image * (0.55 + 0.45 * np.sin(phase))[:, None, None])


def _wrong_stride(image: Pixels, _: np.random.Generator) -> Pixels:
    """The buffer read with rows that are three pixels too long."""
    height, width = image.shape[:2]
    return np.ascontiguousarray(np.resize(image, (height, width + 3, 3))[:, :width])


def _double_exposure(image: Pixels, _: np.random.Generator) -> Pixels:
    """A strobe that fires twice while the part moves."""
    moved = np.roll(image, (image.shape[0] // 10, image.shape[1] // 10), (0, 1))
    return cv2.addWeighted(image, 0.5, moved, 0.5, 0)


def _vibration(image: Pixels, random: np.random.Generator) -> Pixels:
    """Shift each row by up to 3% of the width, as a rolling shutter does on a loose mount."""
    phases = np.linspace(0, 24 * np.pi, len(image)) + random.uniform(0, 2 * np.pi)
    shifts = (0.03 * image.shape[1] * np.sin(phases)).round().astype(int)
    return np.stack([np.roll(row, shift, 0) for row, shift in zip(image, shifts, strict=True)])


def _glare(image: Pixels, random: np.random.Generator) -> Pixels:
    """Add stray light that washes out about a quarter of the frame."""
    down, across = (
        np.linspace(0, 1, length, dtype=np.float32) - random.uniform(0.3, 0.7) for length in image.shape[:2]
    )
    light = 255 * np.exp(-(down[:, None] ** 2 + across**2) / 0.1)
    return _levels(image + light[..., None])


def _stuck_bit(image: Pixels, _: np.random.Generator) -> Pixels:
    """Clear the second highest bit, as a broken data line does."""
    return image & np.uint8(0b1011_1111)


def _other_product(others: Sequence[Example], image: Pixels, random: np.random.Generator) -> Pixels:
    other = read_image(others[int(random.integers(len(others)))].path)
    return cv2.resize(other, image.shape[1::-1], interpolation=cv2.INTER_AREA)


FAILURES: dict[str, Change] = {
    "black": lambda image, _: np.zeros_like(image),
    "white": lambda image, _: np.full_like(image, 255),
    "noise": lambda image, random: random.integers(0, 256, image.shape, np.uint8),
    "1 × 1": lambda image, _: image[:1, :1],
    "blur of 8 px": lambda image, _: cv2.GaussianBlur(image, (0, 0), 8),
    "a tenth of the light": lambda image, _: cv2.convertScaleAbs(image, alpha=0.1),
    "half black": _half_black,
    "twice the view, edges drawn out": partial(_twice_the_view, cv2.BORDER_REPLICATE),
    "twice the view, mirrored": partial(_twice_the_view, cv2.BORDER_REFLECT_101),
    "flicker": _flicker,
    "wrong stride": _wrong_stride,
    "double exposure": _double_exposure,
    # The check was not tuned on these three. To tune on one, put a new one in its place.
    "vibration": _vibration,
    "glare": _glare,
    "stuck bit": _stuck_bit,
}
SOUND: dict[str, Change] = {
    "clean": lambda image, _: image,
    "15% less light": lambda image, _: cv2.convertScaleAbs(image, alpha=0.85),
    "shift of 4 px": lambda image, _: cv2.copyMakeBorder(image[:-4, :-4], 4, 0, 4, 0, cv2.BORDER_CONSTANT),
}


@dataclass(frozen=True)
class Case:
    """A model with the dataset that it learned from."""

    name: str
    inspector: Inspector
    dataset: Dataset


def open_case(argument: str) -> Case:
    """Open PROJECT or PROJECT=MODEL_FOLDER."""
    name, _, model = argument.partition("=")
    project = Path(name).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        if not model:
            model = f"{scratch}/model"
            defectflow(project, "pull", model)
        inspector = Inspector.load(model, threads=1)
    run = project / ".defectflow/artifacts" / inspector.card.lineage["run_id"]
    return Case(project.name, inspector, Dataset.load(run / "artifacts/dataset.json", project / "data"))


def _verdicts(inspector: Inspector, changes: dict[str, Change], example: Example) -> dict[str, str]:
    image = read_image(example.path)
    random = np.random.default_rng(list(example.digest.encode()))
    return {name: inspector.inspect(change(image, random), channels="rgb").verdict for name, change in changes.items()}


def verdicts(cases: Sequence[Case]) -> None:
    """Print the percentage of defective parts that are OK under each failure, and count ERROR on sound frames."""
    all_errors: Counter[str] = Counter()
    for case in cases:
        others = [example for other in cases if other is not case for example in other.dataset.split("test")[:50]]
        failures = FAILURES | ({"another product": partial(_other_product, others)} if others else {})
        examples = case.dataset.split("test")
        defective = [example for example in examples if example.defect_classes(case.dataset.good_classes)]
        good = [example for example in examples if not example.defect_classes(case.dataset.good_classes)]
        on_defective = list(inspect_each(partial(_verdicts, case.inspector, SOUND | failures), defective))
        on_all = on_defective + list(inspect_each(partial(_verdicts, case.inspector, SOUND), good))
        passed = {name: np.mean([row[name] == "OK" for row in on_defective]) for name in ("clean", *failures)}
        errors = {"frames": len(examples)} | {name: sum(row[name] == "ERROR" for row in on_all) for name in SOUND}
        all_errors.update(errors)
        percentages = {name: round(100 * share, 1) for name, share in passed.items()}
        figures = {"defective": len(defective), "percent OK": percentages, "ERROR": errors}
        print(json.dumps({case.name: figures}, ensure_ascii=False), flush=True)
    print(json.dumps({"percent ERROR": {n: round(100 * all_errors[n] / all_errors["frames"], 2) for n in SOUND}}))


def _time(name: str, inspector: Inspector, images: Sequence[Pixels]) -> None:
    """Print the median processor time from array to verdict, with the check and without it, taken in turns."""
    unchecked = Inspector(replace(inspector.card, frame_check=None), inspector.network)
    seconds = np.empty((len(images), 2))
    for row, image in enumerate(images):
        for column in (row % 2, 1 - row % 2):
            start = time.process_time()
            (unchecked, inspector)[column].inspect(image, channels="rgb")
            seconds[row, column] = time.process_time() - start
    added = np.median(seconds[:, 1] - seconds[:, 0])
    print(f"{name}: {1000 * np.median(seconds[:, 0]):.2f} ms without the check, which adds {1000 * added:.2f} ms")


def timing(cases: Sequence[Case]) -> None:
    """Time each case on one thread, and the first one's network on large frames at their full size."""
    cv2.setNumThreads(1)
    for case in cases:
        _time(case.name, case.inspector, [read_image(p.path) for p in case.dataset.split("test")[:_TIMED_FRAMES]])
    network = cases[0].inspector.network
    card = replace(cases[0].inspector.card, input_size=max(_LARGE), frame_check=None)
    with tempfile.TemporaryDirectory() as scratch:
        examples = [draw(Path(scratch, f"{seed}.jpg"), seed, *_LARGE) for seed in range(6)]
        check = fit_frame_check(Inspector(card, network), examples, [])
        images = [read_image(example.path) for example in examples]
    _time("4096 × 2160", Inspector(replace(card, frame_check=check.to_json()), network), 2 * images)


if __name__ == "__main__":
    {"verdicts": verdicts, "timing": timing}[sys.argv[1]]([open_case(argument) for argument in sys.argv[2:]])
