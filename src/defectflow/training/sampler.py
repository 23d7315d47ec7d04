"""Which images are cropped together in an epoch. It follows from the seed alone, so a run repeats and resumes."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

Boxes = list[list[float]]
"""Rows of x0, y0, x1, y1 in an image's own pixels."""


class CropRequest(NamedTuple):
    """A request for the crops of one batch's images, with the seed that decides them."""

    seed: tuple[int, ...]
    images: list[tuple[int, Boxes]]
    """Each image's index, and where the network has raised false alarms in it."""
    calm: bool
    """Whether zoom and shift are small, as they are at the end of training."""


def crop_requests(
    images: int, batch_size: int, seed: int, epoch: int, alarms: Mapping[int, Boxes], calm: bool = False
) -> Iterator[CropRequest]:
    """Yield an epoch's requests, which hold each of so many `images` once, and a few twice to fill the last batch."""
    order = np.random.default_rng([seed, epoch]).permutation(images)
    rows = np.resize(order, (math.ceil(images / batch_size), batch_size)).tolist()
    for number, row in enumerate(rows, 1):
        yield CropRequest((seed, epoch, number), [(index, alarms.get(index, [])) for index in row], calm)
