"""A seeded generator of synthetic weld seams. It shows the whole job; it says nothing about real accuracy."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.data.dataset import CocoAnnotation

CLASSES = ("arc_break", "off_centre", "poor_arc_start", "pore", "weld_overlap")
WIDTH = 320
HEIGHT = 128
_GOOD_SHARE = 0.4
_X = np.arange(WIDTH, dtype=np.float32)
_Y = np.arange(HEIGHT, dtype=np.float32)[:, None]

Field = NDArray[Any]


class Drawing(NamedTuple):
    """A synthetic image with its labels."""

    file: str
    pixels: NDArray[np.uint8]
    boxes: list[tuple[str, list[int]]]
    """Each with its class, as x0, y0, x1, y1."""


def write_sample(folder: Path, count: int = 600, seed: int = 0) -> None:
    """Write `count` synthetic weld seams, and their labels as one COCO file."""
    drawings = (
        Drawing(f"images/synthetic_{index:04}.jpg", *_weld(np.random.default_rng([seed, index])))
        for index in range(1, count + 1)
    )
    write_drawings(folder, "weld seams", CLASSES, drawings)


def write_drawings(folder: Path, subject: str, classes: Sequence[str], drawings: Iterable[Drawing]) -> None:
    """Write synthetic images of a `subject`, and their labels as one COCO file."""
    images = []
    annotations: list[CocoAnnotation] = []
    for index, (name, pixels, boxes) in enumerate(drawings, 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
        images.append({"id": index, "file_name": name, "width": pixels.shape[1], "height": pixels.shape[0]})
        for label, (x0, y0, x1, y1) in boxes:
            annotation = CocoAnnotation(
                id=len(annotations) + 1,
                image_id=index,
                category_id=classes.index(label) + 1,
                bbox=[x0, y0, x1 - x0, y1 - y0],
                area=(x1 - x0) * (y1 - y0),
                iscrowd=0,
            )
            annotations.append(annotation)
    document = {
        "info": {"description": f"Synthetic {subject}, drawn and labelled by Defectflow's generator"},
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
        "images": images,
        "annotations": annotations,
    }
    (folder / "annotations.json").write_text(json.dumps(document))


def texture(random: np.random.Generator, cells: tuple[int, int], size: tuple[int, int]) -> Field:
    """Draw smooth noise of a width and height, with so many independent `cells` across and down."""
    return cv2.resize(random.standard_normal(cells[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC)


def shading(relief: Field, random: np.random.Generator) -> Field:
    """Light a height field from a random side. Where it is flat, the result is 1."""
    slope_y, slope_x = np.gradient(cv2.GaussianBlur(relief.astype(np.float32), (0, 0), 0.7))
    angle = random.uniform(0, 2 * np.pi)
    shade = (1 + 0.7 * (np.cos(angle) * slope_x + np.sin(angle) * slope_y)) / np.sqrt(1 + slope_x**2 + slope_y**2)
    return np.asarray(shade.clip(0.15))


def _texture(random: np.random.Generator, across: int, down: int) -> Field:
    return texture(random, (across, down), (WIDTH, HEIGHT))


def _dome(x: float, y: float, radius: float) -> Field:
    return np.asarray(np.sqrt((1 - ((_X - x) ** 2 + (_Y - y) ** 2) / radius**2).clip(min=0)))


def _weld(random: np.random.Generator) -> tuple[NDArray[np.uint8], list[tuple[str, list[int]]]]:
    """A bead along the joint of two plates, modelled as a height field and lit from a random side."""
    joint = random.uniform(52, 76) + random.uniform(-0.03, 0.03) * (_X - WIDTH / 2)
    half = random.uniform(13, 17)
    start = random.uniform(14, 30)
    centre = joint.copy()
    girth = half * np.sqrt(((_X - start) / half).clip(0, 1))
    lumps: Field = np.zeros((HEIGHT, WIDTH), np.float32)
    pits = lumps

    count = 0 if random.random() < _GOOD_SHARE else 1 + (random.random() < 0.25)
    wanted = random.choice(CLASSES, count, replace=False)
    places = random.permutation([random.uniform(115, 150), random.uniform(235, 270)])
    defects = []
    for label, x in zip(map(str, wanted), places, strict=False):
        y = float(joint[int(x)])
        side = random.choice([-1, 1])
        if label == "arc_break":
            gap = random.uniform(7, 13)
            girth = girth * np.sqrt(((np.abs(_X - x) - gap) / 7).clip(0, 1))
            box = (x - gap - 7, y - half, x + gap + 7, y + half)
        elif label == "off_centre":
            reach = random.uniform(32, 42)
            swing = side * half * random.uniform(1.2, 1.6)
            centre = centre + swing * np.cos(((_X - x) / reach).clip(-1, 1) * np.pi / 2) ** 2
            box = (x - reach, y - half + min(swing, 0), x + reach, y + half + max(swing, 0))
        elif label == "poor_arc_start":
            length = random.uniform(36, 50)
            y = float(joint[int(start) + 20])
            girth = girth * (1 - 0.7 * np.exp(-(((_X - start - 0.55 * length) / (0.28 * length)) ** 2)))
            box = (start, y - half, start + length, y + half)
        elif label == "pore":
            radius = random.uniform(5, 8)
            y = y + random.uniform(-5, 5)
            pits = pits + _dome(x, y, radius)
            box = (x - radius - 1, y - radius - 1, x + radius + 1, y + radius + 1)
        else:
            radius = random.uniform(9, 14)
            y = y + side * (half + 4)
            lumps = lumps + _dome(x, y, radius) * radius * 0.6
            box = (x - radius, y - radius, x + radius, y + radius)
        defects.append((label, [round(value) for value in box]))

    across = (_Y - centre) / np.maximum(girth, 1e-3)
    bead = np.sqrt((1 - across**2).clip(min=0))
    ripples = np.sin((_X + 6 * across.clip(-1, 1) ** 2) / random.uniform(1.0, 1.5) + _texture(random, 16, 2))
    relief = np.maximum(bead * (0.5 * girth + 0.35 * ripples), lumps) - 4 * pits
    shade = shading(relief, random)

    plate = 0.45 + 0.025 * _texture(random, 14, 90) + 0.035 * _texture(random, 20, 10)
    plate *= (1 - 0.3 * np.exp(-(((_Y - centre) / (2.2 * half)) ** 2))) * (
        1 - 0.75 * np.exp(-(((_Y - joint) / 1.3) ** 2))
    )
    metal = np.where((bead > 0) | (lumps > 0), 0.62 + 0.04 * _texture(random, 50, 24), plate)
    light = random.uniform(0.65, 1.3) * (1 + 0.12 * _texture(random, 3, 2))
    grey = metal * shade * (1 - 0.85 * pits.clip(0, 1) ** 0.5) * light + 0.012 * _texture(random, WIDTH, HEIGHT)
    return (grey[..., None] * random.uniform(240, 270, 3)).clip(0, 255).astype(np.uint8), defects
