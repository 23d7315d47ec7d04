"""Photos of made-up plates with a hole, sound or with one of two kinds of defect."""

from dataclasses import replace

import cv2
import numpy as np

from tests.making import part, write

SIDE = 128


def plate(seed, defect=None):
    """Return a plate's picture, and the box of its "spot" or "crack" if it has one."""
    random = np.random.default_rng(seed)
    grain = cv2.GaussianBlur(random.normal(0, 1, (SIDE, SIDE)), (0, 0), 1.2)
    image = (random.uniform(140, 160) + 30 * grain).astype(np.uint8)
    cv2.circle(image, (64 + int(random.integers(-3, 4)), 24), 12, 70, -1, cv2.LINE_AA)
    x, y = random.integers((8, 56), 96).tolist()
    if defect == "spot":
        cv2.circle(image, (x + 12, y + 12), 10, 245, -1, cv2.LINE_AA)
    elif defect == "crack":
        cv2.line(image, (x, y), (x + 24, y + 24), 20, 3, cv2.LINE_AA)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB), (x, y, x + 24, y + 24) if defect else None


def plates(root, seeds, defect=None, split=None, boxed=False):
    """Write plates to `root` and return their examples. A defect is a verdict alone, unless it is `boxed`."""
    examples = []
    for seed in seeds:
        image, box = plate(seed, defect)
        write(root / f"{seed}.png", image)
        example = part([(defect, *box)] * boxed if box else [], str(seed), (), root, f"{seed}.png", (SIDE, SIDE))
        examples.append(replace(example, split=split, tags=("defect",) if defect and not boxed else ()))
    return examples
