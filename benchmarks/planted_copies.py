"""How many planted copies are grouped with their originals.

Usage: python -m benchmarks.planted_copies DATASET... [--seed N]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from defectflow.data.listing import list_files
from defectflow.data.probe import probe_images
from defectflow.data.splits.copies import find_copies
from defectflow.data.splits.likeness import thumbnail
from defectflow.runtime.images import Pixels, is_image, read_image

PLANTED = 200


def encoded(image: Pixels, quality: int) -> Pixels:
    return read_image(cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes())


def tilted(image: Pixels, degrees: float) -> Pixels:
    height, width = image.shape[:2]
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1), (width, height))


CHANGES: dict[str, Callable[[Pixels], Pixels]] = {
    "flipped": np.fliplr,
    "turned 90°": np.rot90,
    "tilted 4°": lambda image: tilted(image, 4),
    "tilted 12°": lambda image: tilted(image, -12),
    "30% brighter": lambda image: cv2.convertScaleAbs(image, alpha=1.3),
    "35 levels brighter": lambda image: cv2.convertScaleAbs(image, beta=35),
    "half size": lambda image: cv2.resize(image, None, fx=0.5, fy=0.5),
    "30% larger": lambda image: cv2.resize(image, None, fx=1.3, fy=1.3),
    "JPEG 40": lambda image: encoded(image, 40),
    "several": lambda image: cv2.resize(cv2.convertScaleAbs(np.rot90(image[::-1]), alpha=1.2), None, fx=0.7, fy=0.7),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for root in arguments.datasets:
        files = list(filter(is_image, list_files(root)))
        originals = np.random.default_rng(arguments.seed).permutation(len(files))[:PLANTED]
        kinds = [list(CHANGES)[index % len(CHANGES)] for index in range(len(originals))]
        copies = [
            thumbnail(encoded(CHANGES[kind](read_image(root / files[row])), 92))
            for kind, row in zip(kinds, originals, strict=True)
        ]
        groups = find_copies(np.concatenate([probe_images(root, files)[1], copies]))
        mates = {row: group for group in groups for row in group}
        missed = Counter(kind for n, kind in enumerate(kinds) if originals[n] not in mates.get(len(files) + n, ()))
        print(f"{root.name}: {len(copies) - missed.total()} of {len(copies)} found; missed {dict(missed)}", flush=True)


if __name__ == "__main__":
    main()
