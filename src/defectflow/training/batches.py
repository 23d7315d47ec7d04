"""Augmented training batches. Each depends on the seed and its request alone, so a run repeats and resumes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from defectflow.data.examples import Example
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.preprocess import PADDING, resized
from defectflow.training.augment import Augmenter, Sample, visible_boxes
from defectflow.training.plan import Plan

CACHE_BYTES = 2**30
_AROUND_A_BOX = 0.8  # the share of crops that are aimed, where an image has something to aim at
_AROUND_AN_ALARM = 0.3  # of those, where it has both boxes and false alarms
_CALM_SPREAD = 0.2

Batch = tuple[Tensor, Tensor]
"""Images [B, H, W, 3], and targets [T, 6] as image, class, x0, y0, x1, y1."""
Boxes = list[list[float]]


class Request(NamedTuple):
    seed: tuple[int, ...]
    images: list[tuple[int, Boxes]]
    """Each image's index, and where the network has raised false alarms in it."""
    spread: float
    """The share of the full zoom and shift."""


class Batches(Dataset[list[Batch]]):
    """A request yields a batch for each crop that the plan takes from one decoded image."""

    def __init__(self, examples: Sequence[Example], plan: Plan, cache_bytes: int) -> None:
        self.examples, self.plan, self.recipe = examples, plan, plan.recipe
        self.per_epoch = math.ceil(len(examples) / plan.batch_size) * plan.crops_per_image
        self._cache: dict[int, Pixels] = {}
        self._cache_room = cache_bytes
        self._augmenter = Augmenter(plan.recipe)

    def requests(self, epoch: int, alarms: Mapping[int, Boxes], calm: bool = False) -> list[Request]:
        """They hold every image once, and a few twice to fill the last batch."""
        size, seed = self.plan.batch_size, self.recipe.seed
        order = np.random.default_rng([seed, epoch]).permutation(len(self.examples))
        rows = np.resize(order, (math.ceil(len(order) / size), size)).tolist()
        return [
            Request((seed, epoch, number), [(i, alarms.get(i, [])) for i in row], _CALM_SPREAD if calm else 1)
            for number, row in enumerate(rows, 1)
        ]

    def __getitem__(self, request: Request) -> list[Batch]:
        random = np.random.default_rng(request.seed)
        self._augmenter.seed(int(random.integers(2**31)))

        def another() -> Sample:
            return self._crops(int(random.integers(len(self.examples))), [], 1, request.spread, random)[0]

        count = self.plan.crops_per_image
        crops = [self._crops(index, alarms, count, request.spread, random) for index, alarms in request.images]
        return [_batch([self._augmenter(crop, another, random) for crop in row]) for row in zip(*crops, strict=True)]

    def _image(self, index: int) -> Pixels:
        """At the input size. A grey image is cached with one channel, so that three times as many fit."""
        if (image := self._cache.get(index)) is None:
            image = resized(read_image(self.examples[index].path), self.plan.card)
            if image.nbytes <= self._cache_room:
                red, green, blue = cv2.split(image)
                self._cache[index] = image = red if np.array_equal(red, green) and np.array_equal(red, blue) else image
                self._cache_room -= image.nbytes
        return image

    def _crops(self, index: int, alarms: Boxes, count: int, spread: float, random: np.random.Generator) -> list[Sample]:
        example, image, crops = self.examples[index], self._image(index), []
        frame = np.array(image.shape[1::-1])
        corners, hard = (
            np.reshape(b, (-1, 2, 2)) * (frame / (example.width, example.height)) for b in (example.boxes, alarms)
        )
        labels = np.searchsorted(self.plan.card.classes, example.classes)
        for _ in range(count):
            at_alarm = len(hard) and (not len(corners) or random.random() < _AROUND_AN_ALARM)
            swapped = bool(self.recipe.turns) and random.random() < 0.5
            axes = [1, 0] if swapped else [0, 1]
            aims = hard if at_alarm else corners
            gain, shift = self._view(frame, np.take(self.plan.crop, axes), aims, spread, random)
            flipped = self._flipped_axes(swapped, random)
            gain = np.where(flipped, -gain, gain)
            shift = np.where(flipped, np.take(self.plan.crop, axes) - shift, shift)
            # Boxes measure from pixel edges and OpenCV from pixel centres.
            matrix = np.column_stack([np.diag(gain), shift + (gain - 1) / 2])[axes]
            moved = np.sort(corners * gain + shift, axis=1)[..., axes]
            rows = visible_boxes(np.column_stack([labels, moved.reshape(-1, 4)]), (0, 0, *self.plan.crop))
            crops.append((cv2.warpAffine(image, matrix, self.plan.crop, borderValue=PADDING), rows))
        return crops

    def _view(
        self,
        frame: NDArray[np.int64],
        crop: NDArray[np.int64],
        aims: NDArray[np.float64],
        spread: float,
        random: np.random.Generator,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A random zoom and place, as the gain and shift that take x, y into the crop."""
        gain = self.recipe.zoom ** (spread * (random.uniform(-1, 1) + random.uniform(-0.3, 0.3, 2)))
        slack, margin = crop - frame * gain, 0.1 * spread * crop
        low, high = np.minimum(slack, 0) - margin, np.maximum(slack, 0) + margin
        shift = random.uniform(low, high)
        if len(aims) and random.random() < _AROUND_A_BOX:
            first, last = aims[random.integers(len(aims))] * gain
            ends = np.sort([-first, crop - last], axis=0)  # the shifts that keep that box whole
            shift = random.uniform(*ends.clip(low, high))
        return gain, shift

    def _flipped_axes(self, swapped: bool, random: np.random.Generator) -> list[bool]:
        """Whether to flip x and y. Each flip mirrors, as swapping the axes does, so two of them make a turn."""
        x, y = (random.random(2) < 0.5).tolist()
        if self.recipe.flips:
            return [x, y]
        return [x, x != swapped] if self.recipe.turns else [False, False]


def _batch(samples: list[Sample]) -> Batch:
    images = np.stack([read_image(image, "rgb") for image, _ in samples])
    targets = np.concatenate([np.insert(rows, 0, position, axis=1) for position, (_, rows) in enumerate(samples)])
    return torch.from_numpy(images), torch.from_numpy(targets).float()
