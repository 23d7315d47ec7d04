"""Serving the sampler's requests: decoding, cropping and augmenting. A batch depends on its request alone."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from defectflow.config.train_groups import AugmentationSettings, CropSettings
from defectflow.data.examples import Example
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.preprocess import resized
from defectflow.training.augment import Augmenter
from defectflow.training.crops import Cropper, Sample
from defectflow.training.plan import Plan
from defectflow.training.sampler import Boxes, CropRequest

CACHE_BYTES = 2**30

Batch = tuple[Tensor, Tensor]
"""Images [B, H, W, 3], and targets [T, 6] as image, class, x0, y0, x1, y1."""


class Batches(Dataset[list[Batch]]):
    """A dataset that answers a request with a batch for each crop that the plan takes from one decoded image."""

    def __init__(self, examples: Sequence[Example], plan: Plan, cache_bytes: int) -> None:
        self._examples = examples
        self._card = plan.card
        self._crops_per_image = plan.crops_per_image
        self._cropper = Cropper(plan.recipe.only(CropSettings), plan.crop, plan.card.classes)
        self._augmenter = Augmenter(plan.recipe.only(AugmentationSettings))
        self._cache: dict[int, Pixels] = {}
        self._cache_room = cache_bytes

    def __getitem__(self, request: CropRequest) -> list[Batch]:
        random = np.random.default_rng(request.seed)
        self._augmenter.seed(int(random.integers(2**31)))

        def crops_of(index: int, alarms: Boxes, count: int) -> list[Sample]:
            return self._cropper.crops(self._examples[index], self._image(index), alarms, count, request.calm, random)

        def another() -> Sample:
            return crops_of(int(random.integers(len(self._examples))), [], 1)[0]

        crops = [crops_of(index, alarms, self._crops_per_image) for index, alarms in request.images]
        return [_batch([self._augmenter(crop, another, random) for crop in row]) for row in zip(*crops, strict=True)]

    def _image(self, index: int) -> Pixels:
        """An example's image at the input size. A grey one is cached with one channel, so that more of them fit."""
        if index in self._cache:
            return self._cache[index]
        image = resized(read_image(self._examples[index].path), self._card)
        if image.nbytes <= self._cache_room:
            red, green, blue = cv2.split(image)
            if np.array_equal(red, green) and np.array_equal(red, blue):
                image = red
            self._cache[index] = image
            self._cache_room -= image.nbytes
        return image


def _batch(samples: list[Sample]) -> Batch:
    images = np.stack([read_image(image, "rgb") for image, _ in samples])
    targets = np.concatenate([np.insert(rows, 0, position, axis=1) for position, (_, rows) in enumerate(samples)])
    return torch.from_numpy(images), torch.from_numpy(targets).float()
