"""A seeded generator of synthetic weld seams. It shows the whole job; it says nothing about real accuracy."""

import json
from pathlib import Path
from typing import Any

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


def write_sample(folder: Path, count: int = 600, seed: int = 0) -> None:
    """Write `count` synthetic images, and their labels as one COCO file."""
    (folder / "images").mkdir(parents=True)
    images = []
    annotations: list[CocoAnnotation] = []
    for index in range(1, count + 1):
        pixels, defects = _weld(np.random.default_rng([seed, index]))
        name = f"images/synthetic_{index:04}.jpg"
        (folder / name).write_bytes(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
        images.append({"id": index, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for label, (x0, y0, x1, y1) in defects:
            annotation = CocoAnnotation(
                id=len(annotations) + 1,
                image_id=index,
                category_id=CLASSES.index(label) + 1,
                bbox=[x0, y0, x1 - x0, y1 - y0],
                area=(x1 - x0) * (y1 - y0),
                iscrowd=0,
            )
            annotations.append(annotation)
    document = {
        "info": {"description": "Synthetic weld seams, drawn and labelled by Defectflow's generator"},
        "categories": [{"id": index, "name": name} for index, name in enumerate(CLASSES, 1)],
        "images": images,
        "annotations": annotations,
    }
    (folder / "annotations.json").write_text(json.dumps(document))


def _texture(random: np.random.Generator, across: int, down: int) -> Field:
    return cv2.resize(
        random.standard_normal((down, across), np.float32), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC
    )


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
    slope_y, slope_x = np.gradient(cv2.GaussianBlur(relief.astype(np.float32), (0, 0), 0.7))
    angle = random.uniform(0, 2 * np.pi)
    shade = (1 + 0.7 * (np.cos(angle) * slope_x + np.sin(angle) * slope_y)) / np.sqrt(1 + slope_x**2 + slope_y**2)

    plate = 0.45 + 0.025 * _texture(random, 14, 90) + 0.035 * _texture(random, 20, 10)
    plate *= (1 - 0.3 * np.exp(-(((_Y - centre) / (2.2 * half)) ** 2))) * (
        1 - 0.75 * np.exp(-(((_Y - joint) / 1.3) ** 2))
    )
    metal = np.where((bead > 0) | (lumps > 0), 0.62 + 0.04 * _texture(random, 50, 24), plate)
    light = random.uniform(0.65, 1.3) * (1 + 0.12 * _texture(random, 3, 2))
    grey = metal * shade.clip(0.15) * (1 - 0.85 * pits.clip(0, 1) ** 0.5) * light + 0.012 * _texture(
        random, WIDTH, HEIGHT
    )
    return (grey[..., None] * random.uniform(240, 270, 3)).clip(0, 255).astype(np.uint8), defects
