"""A seeded generator of synthetic spot welds in five scenes. It says nothing about real accuracy."""

from pathlib import Path

import numpy as np

from defectflow.data.sample import Drawing, Field, shading, texture, write_drawings

CLASS = "spot_weld"
SCENES = ("plain", "dark", "bright", "rusty", "stained")
SIDE = 224
_WELD_COUNTS = (0, 1, 1, 2, 2, 3)  # of an image, each as likely
_RADII = (13, 21)
_PLACES = [(x, y) for x in (56, 168) for y in (56, 168)]  # a weld or a hole lies around one of these
_WANDER = 30
_RUST = np.array([0.13, 0.24, 0.46], np.float32)  # blue, green, red
_X = np.arange(SIDE, dtype=np.float32)
_Y = _X[:, None]


def write_spot_welds(folder: Path, count: int = 1000, seed: int = 0) -> None:
    """Write `count` synthetic images, in a folder for each scene, and their labels as one COCO file."""
    drawings = (_drawing(index, np.random.default_rng([seed, index])) for index in range(1, count + 1))
    write_drawings(folder, "spot welds", (CLASS,), drawings)


def _drawing(index: int, random: np.random.Generator) -> Drawing:
    scene = SCENES[index % len(SCENES)]
    grey, boxes = _sheet(random)
    colour = _in_scene(scene, grey[..., None] * random.uniform(0.95, 1.05, 3), random)
    noisy = colour + 0.012 * _texture(random, SIDE)[..., None]
    pixels = (255 * noisy).clip(0, 255).astype(np.uint8)
    return Drawing(f"images/{scene}/synthetic_{index:04}.jpg", pixels, [(CLASS, box) for box in boxes])


def _texture(random: np.random.Generator, cells: int) -> Field:
    return texture(random, (cells, cells), (SIDE, SIDE))


def _step(values: Field, sharpness: float) -> Field:
    """From 0 where `values` are negative to 1 where they are positive."""
    return np.asarray((0.5 + sharpness * values).clip(0, 1))


def _sheet(random: np.random.Generator) -> tuple[Field, list[list[int]]]:
    """A pressed sheet with the electrodes' dents, each in a ring of heat tint, and perhaps a punched hole."""
    angle = random.uniform(0, np.pi)
    from_crease = np.cos(angle) * (_X - random.uniform(0, SIDE)) + np.sin(angle) * (_Y - random.uniform(0, SIDE))
    relief = random.uniform(1, 4) * np.tanh(from_crease / 5)
    metal = 0.5 + 0.02 * texture(random, (8, 120), (SIDE, SIDE)) + 0.025 * _texture(random, 9)
    places = random.permutation(_PLACES) + random.uniform(-_WANDER, _WANDER, (len(_PLACES), 2))
    boxes = []
    for x, y in places[: random.choice(_WELD_COUNTS)].tolist():
        radius = random.uniform(*_RADII)
        width, height = (radius * random.uniform(0.93, 1.07, 2)).tolist()
        outward = np.hypot((_X - x) / width, (_Y - y) / height) + 0.02 * _texture(random, 24)
        dent = _step(0.9 - outward, 4)
        relief = relief + dent * (0.2 * _texture(random, 70) - random.uniform(1, 2))
        metal = metal * (1 - random.uniform(0.25, 0.45) * _step(1 - outward, 10) * _step(outward - 0.6, 2))
        boxes.append([round(value) for value in (x - width, y - height, x + width, y + height)])
    if random.random() < 0.3:
        x, y = places[-1].tolist()
        metal = metal * (1 - 0.85 * _step(random.uniform(5, 11) - np.hypot(_X - x, _Y - y), 1))
    return metal * shading(relief, random) * (1 + 0.06 * _texture(random, 3)), boxes


def _in_scene(scene: str, colour: Field, random: np.random.Generator) -> Field:
    """Light or soil a plain image [H, W, 3], whose values run from 0 to 1."""
    if scene == "dark":
        return colour * random.uniform(0.1, 0.25)
    if scene == "bright":
        glare = np.exp(-(np.hypot(_X - random.uniform(0, SIDE), _Y - random.uniform(0, SIDE)) ** 2) / 90**2)
        return np.asarray(1 - (1 - colour) * (random.uniform(0.2, 0.4) * (1 - 0.7 * glare))[..., None])
    if scene == "rusty":
        cover = 0.85 * _step(_texture(random, 7) + 0.6 * _texture(random, 30), 1)[..., None]
        rust = _RUST * (0.4 + colour + 0.15 * _texture(random, 80)[..., None])
        return np.asarray(colour + cover * (rust - colour))
    if scene == "stained":
        oil = _step(_texture(random, 11) + 0.2 * _texture(random, 30) - 0.7, 5)
        return np.asarray(colour * (1 - random.uniform(0.4, 0.65) * oil)[..., None])
    return colour
