"""Augmented training batches. Each depends on the seed and its step alone, so a run repeats and resumes."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from defectflow.data.parts import Part
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.preprocess import PADDING, resized
from defectflow.training.augment import Augmenter, Sample, visible_boxes
from defectflow.training.plan import Plan

CACHE_BYTES = 2**30
_AROUND_A_BOX = 0.8  # the share of a labelled image's crops that are aimed at one of its boxes


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Batches(Dataset[tuple[Tensor, Tensor]]):
    """Item `step` is images [B, H, W, 3] and targets [T, 6] as image, class, x0, y0, x1, y1."""

    def __init__(self, parts: Sequence[Part], plan: Plan, cache_bytes: int) -> None:
        self.parts, self.plan, self.recipe = parts, plan, plan.recipe
        self.per_epoch = math.ceil(len(parts) / plan.recipe.batch_size)
        self._cache: dict[int, Pixels] = {}
        self._cache_room = cache_bytes
        self._augmenter = Augmenter(plan.recipe)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, batch = divmod(step, self.per_epoch)
        size, seed = self.recipe.batch_size, self.recipe.seed
        chosen = _order(seed, epoch, len(self.parts)).take(range(batch * size, (batch + 1) * size), mode="wrap")
        random = np.random.default_rng([seed, epoch, batch + 1])
        self._augmenter.seed(int(random.integers(2**31)))

        def another() -> Sample:
            return self._sample(int(random.integers(len(self.parts))), random)

        samples = (self._augmenter(self._sample(int(index), random), another, random) for index in chosen)
        images, labelled = zip(*((read_image(image, "rgb"), rows) for image, rows in samples), strict=True)
        targets = [np.insert(rows, 0, position, axis=1) for position, rows in enumerate(labelled)]
        return torch.from_numpy(np.stack(images)), torch.from_numpy(np.concatenate(targets)).float()

    def _image(self, index: int) -> Pixels:
        """At the input size. A grey image has one channel, so that three times as many fit the cache."""
        if (image := self._cache.get(index)) is None:
            image = resized(read_image(self.parts[index].path), self.plan.card)
            red, green, blue = cv2.split(image)
            if np.array_equal(red, green) and np.array_equal(red, blue):
                image = red
            if image.nbytes <= self._cache_room:
                self._cache[index] = image
                self._cache_room -= image.nbytes
        return image

    def _sample(self, index: int, random: np.random.Generator) -> Sample:
        part, image = self.parts[index], self._image(index)
        frame = np.array(image.shape[1::-1])
        corners = part.boxes.reshape(-1, 2, 2) * (frame / (part.width, part.height))
        gain, shift = self._view(frame, corners, random)

        # Boxes measure from pixel edges and OpenCV from pixel centres.
        matrix = np.column_stack([np.diag(gain), shift + (gain - 1) / 2])
        image = cv2.warpAffine(image, matrix, self.plan.crop, borderValue=PADDING)
        labels = np.searchsorted(self.plan.card.classes, part.classes)
        rows = np.column_stack([labels, np.sort(corners * gain + shift, axis=1).reshape(-1, 4)])
        return image, visible_boxes(rows, (0, 0, *self.plan.crop))

    def _view(
        self, frame: NDArray[np.int64], corners: NDArray[np.float64], random: np.random.Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A random zoom, place and flip, as the gain and shift that take x, y into the crop."""
        crop = np.array(self.plan.crop)
        gain = self.recipe.zoom ** (random.uniform(-1, 1) + random.uniform(-0.3, 0.3, 2))
        slack, margin = crop - frame * gain, 0.1 * crop
        low, high = np.minimum(slack, 0) - margin, np.maximum(slack, 0) + margin
        shift = random.uniform(low, high)
        if len(corners) and random.random() < _AROUND_A_BOX:
            first, last = corners[random.integers(len(corners))] * gain
            ends = np.sort([-first, crop - last], axis=0)  # the shifts that keep that box whole
            shift = random.uniform(*ends.clip(low, high))
        flipped = (random.random(2) < 0.5) & self.recipe.flips
        return np.where(flipped, -gain, gain), np.where(flipped, crop - shift, shift)
