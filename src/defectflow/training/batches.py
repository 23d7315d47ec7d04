"""Serving the sampler's requests: decoding, cropping and augmenting. A batch depends on its request alone."""

import math
from collections.abc import Sequence
from functools import partial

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
from defectflow.training.packing import Place, Size, on_few_canvases, pack
from defectflow.training.plan import Plan
from defectflow.training.sampler import Aim, CropRequest

CACHE_BYTES = 2**30
_MOST_PIXELS_PER_CROP = 200_000  # on average over a step, which bounds its memory and time

Batch = tuple[Tensor, Tensor]
"""Canvases of crops [B, H, W, 3], and targets [T, 6] as canvas, class, x0, y0, x1, y1."""


class Batches(Dataset[list[Batch]]):
    """A dataset that answers a request with a batch for each crop that the plan takes from one decoded image."""

    def __init__(self, examples: Sequence[Example], plan: Plan, cache_bytes: int) -> None:
        self._examples = examples
        self._plan = plan
        self._cropper = Cropper(plan.recipe.only(CropSettings), plan.card.input_size, plan.card.classes)
        self._augmenter = Augmenter(plan.recipe.only(AugmentationSettings))
        self._cache: dict[int, Pixels] = {}
        self._cache_room = cache_bytes

    def __getitem__(self, request: CropRequest) -> list[Batch]:
        random = np.random.default_rng(request.seed)
        self._augmenter.seed(int(random.integers(2**31)))

        images = {index: self._image(index) for index, _ in request.images}
        return [
            self._batch([(index, aims[turn]) for index, aims in request.images], images, request, random)
            for turn in range(self._plan.crops_per_image)
        ]

    def _batch(
        self, aims: list[tuple[int, Aim]], images: dict[int, Pixels], request: CropRequest, random: np.random.Generator
    ) -> Batch:
        canvas = self._plan.crop
        poses = [self._cropper.pose(request.calm, random, request.repeats) for _ in aims]
        sizes = [canvas] * len(aims)
        most_canvases = len(aims)
        if self._plan.recipe.crops:
            sizes = [self._cropper.size(aim, pose, canvas) for (_, aim), pose in zip(aims, poses, strict=True)]
            most_canvases = max(1, len(aims) * _MOST_PIXELS_PER_CROP // math.prod(canvas))
        places = on_few_canvases(pack(sizes, canvas, random), most_canvases)
        samples = []
        for number, place in places.items():
            index, aim = aims[number]
            size = (place.width, place.height)
            crop = self._cropper.cut(self._examples[index], images[index], aim, poses[number], size, random)
            another = partial(self._any_crop, size, request.calm, random)
            repeats = 0 if poses[number].is_exact else request.repeats
            samples.append(self._augmenter(crop, another, random, repeats))
        return _pasted(samples, list(places.values()), canvas)

    def _any_crop(self, size: Size, calm: bool, random: np.random.Generator) -> Sample:
        """A crop of any image, at one of its boxes if it has some, for Mosaic and Mixup."""
        index = int(random.integers(len(self._examples)))
        example = self._examples[index]
        boxes = example.boxes / max(example.width, example.height)
        aim = Aim(random.choice(boxes).tolist(), anywhere=False) if len(boxes) else None
        return self._cropper.cut(example, self._image(index), aim, self._cropper.pose(calm, random), size, random)

    def _image(self, index: int) -> Pixels:
        """An example's image at the input size. A grey one is cached with one channel, so that more of them fit."""
        if index in self._cache:
            return self._cache[index]
        image = resized(read_image(self._examples[index].path), self._plan.card)
        if image.nbytes <= self._cache_room:
            red, green, blue = cv2.split(image)
            if np.array_equal(red, green) and np.array_equal(red, blue):
                image = red
            self._cache[index] = image
            self._cache_room -= image.nbytes
        return image


def _pasted(samples: list[Sample], places: list[Place], canvas: Size) -> Batch:
    canvases = np.empty((max(place.canvas for place in places) + 1, canvas[1], canvas[0], 3), np.uint8)
    targets = []
    for (image, rows), (number, x, y, width, height) in zip(samples, places, strict=True):
        canvases[number, y : y + height, x : x + width] = read_image(image, "rgb")
        targets.append(np.column_stack([np.full(len(rows), number), rows + np.array([0, x, y, x, y])]))
    return torch.from_numpy(canvases), torch.from_numpy(np.concatenate(targets)).float()
