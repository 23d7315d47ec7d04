"""What is done to a training crop: light, rotation, Mosaic, Mixup and RandAugment. Boxes follow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import albumentations
import cv2
import numpy as np

from defectflow.config.train_groups import AugmentationSettings
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.preprocess import PADDING
from defectflow.training.crops import Sample, visible_boxes
from defectflow.training.sampler import MANY_REPEATS, USUAL_REPEATS

_MOST_SHADED = 0.5  # of the crops, once each box has had many

Operation = Callable[[Sample, Callable[[], Sample], np.random.Generator], Sample]
"""A change to a sample, which is also given a source of other samples."""


def mosaic(sample: Sample, another: Callable[[], Sample], random: np.random.Generator) -> Sample:
    """Join four samples, each filling one quarter about a random point."""
    height, width = sample[0].shape[:2]
    x, y = (int(length * random.uniform(0.3, 0.7)) for length in (width, height))
    canvas = np.empty((height, width, 3), np.uint8)
    rows = []
    quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    for (x0, y0, x1, y1), (image, own) in zip(quarters, [sample, another(), another(), another()], strict=True):
        canvas[y0:y1, x0:x1] = read_image(image, "rgb")[y0:y1, x0:x1]
        rows.append(visible_boxes(own, (x0, y0, x1, y1)))
    return canvas, np.concatenate(rows)


def mixup(sample: Sample, another: Callable[[], Sample], random: np.random.Generator) -> Sample:
    """Blend two samples about evenly, and keep the boxes of both."""
    first, own = sample
    second, other = another()
    share = random.uniform(0.4, 0.6)
    blend = cv2.addWeighted(read_image(first, "rgb"), share, read_image(second, "rgb"), 1 - share, 0)
    return blend, np.concatenate([own, other])


def shaded(sample: Sample, random: np.random.Generator) -> Sample:
    """Light a sample unevenly, and make its fine detail fainter or stronger."""
    image, rows = sample
    levels: Pixels = image.astype(np.float32)
    smooth = cv2.GaussianBlur(levels, (0, 0), 2)
    levels = smooth + (levels - smooth) * 2 ** random.uniform(-0.7, 0.7)
    lamps = np.exp(random.normal(0, 0.15, (3, 3))).astype(np.float32)
    light = cv2.resize(lamps, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    levels *= light if image.ndim == 2 else light[..., None]
    return levels.clip(0, 255).astype(np.uint8), rows


def identity(sample: Sample, another: Callable[[], Sample], random: np.random.Generator) -> Sample:
    return sample


def _change_pixels(compose: Any, colour: bool, sample: Sample, *_: object) -> Sample:
    image, rows = sample
    return compose(image=read_image(image, "rgb") if colour else image)["image"], rows


def _move(compose: Any, sample: Sample, *_: object) -> Sample:
    """Move the boxes by their corners, so that one which has nearly left the crop is kept as a scrap."""
    image, rows = sample
    corners = rows[:, [1, 2, 3, 2, 1, 4, 3, 4]].reshape(-1, 2) - 0.5  # points measure from pixel centres
    moved = compose(image=image, keypoints=corners)
    points = np.reshape(moved["keypoints"], (-1, 4, 2)) + 0.5
    rows = np.column_stack([rows[:, 0], points.min(1), points.max(1)])
    return moved["image"], visible_boxes(rows, (0, 0, image.shape[1], image.shape[0]))


class Augmenter:
    """A recipe's augmentation. It is pickled for loader processes, so it holds no lambda or local function."""

    def __init__(self, settings: AugmentationSettings) -> None:
        self._randaugment_n = settings.randaugment_n
        self._most_shaded = _MOST_SHADED if settings.vary_light else 0
        self._seeded: list[Any] = []
        light = self._on_pixels(
            albumentations.RandomBrightnessContrast(brightness_limit=0.12, contrast_limit=0.25, p=0.8),
            albumentations.RandomGamma(gamma_limit=(75, 135), p=0.3),
            albumentations.GaussianBlur(sigma_limit=(0.4, 1.0), p=0.08),
        )
        rotate = self._affine(rotate=(-settings.rotation, settings.rotation))
        steps = [
            (mosaic, settings.mosaic),
            (mixup, settings.mixup),
            (rotate, settings.rotation > 0),
            (light, settings.vary_light),
        ]
        self._steps: list[tuple[Operation, float]] = [(step, share) for step, share in steps if share]
        known = self._randaugment(settings.randaugment_m / 10) if settings.randaugment_n else {}
        wanted = known if settings.randaugment_ops is None else settings.randaugment_ops or ("identity",)
        self.operations = {name: operation for name, operation in known.items() if name in wanted}

    def seed(self, seed: int) -> None:
        """Seed albumentations' transforms, which have random generators of their own."""
        for offset, transform in enumerate(self._seeded):
            transform.set_random_seed(seed + offset)

    def __call__(
        self, sample: Sample, another: Callable[[], Sample], random: np.random.Generator, repeats: float = USUAL_REPEATS
    ) -> Sample:
        shaded_share = np.interp(repeats, (USUAL_REPEATS, MANY_REPEATS), (0, self._most_shaded))
        if shaded_share and random.random() < shaded_share:
            sample = shaded(sample, random)
        for step, share in self._steps:
            if share >= 1 or random.random() < share:
                sample = step(sample, another, random)
        for _ in range(self._randaugment_n):
            sample = self.operations[random.choice(list(self.operations))](sample, another, random)
        return sample

    def _randaugment(self, strength: float) -> dict[str, Operation]:
        """Cubuk and others' operations (2020), with Mixup and Mosaic. Each draws its amount up to `strength`."""

        def span(largest: float) -> tuple[float, float]:
            return -largest * strength, largest * strength

        def jitter(name: str) -> Operation:
            amounts = dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0.0) | {name: 0.9 * strength}
            return self._on_pixels(albumentations.ColorJitter(**amounts, p=1), colour=True)

        def one_way(name: str, axis: str, largest: float) -> Operation:
            return self._affine(**{name: {"x": (0, 0), "y": (0, 0), axis: span(largest)}})

        return {
            "identity": identity,
            "auto_contrast": self._on_pixels(albumentations.AutoContrast(method="pil", p=1)),
            "equalize": self._on_pixels(albumentations.Equalize(p=1)),
            "solarize": self._on_pixels(albumentations.Solarize(threshold_range=(1 - strength, 1), p=1)),
            "posterize": self._on_pixels(albumentations.Posterize(num_bits=(7 - round(3 * strength), 7), p=1)),
            "sharpness": self._on_pixels(albumentations.Sharpen(alpha=(0, strength), lightness=(1, 1), p=1)),
            "color": jitter("saturation"),
            "contrast": jitter("contrast"),
            "brightness": jitter("brightness"),
            "rotate": self._affine(rotate=span(30)),
            **{f"shear_{axis}": one_way("shear", axis, 17) for axis in "xy"},
            **{f"translate_{axis}": one_way("translate_percent", axis, 0.45) for axis in "xy"},
            "mixup": mixup,
            "mosaic": mosaic,
        }

    def _on_pixels(self, *transforms: Any, colour: bool = False) -> Operation:
        compose = albumentations.Compose(transforms)
        self._seeded.append(compose)
        return partial(_change_pixels, compose, colour)

    def _affine(self, **amounts: Any) -> Operation:
        points = albumentations.KeypointParams("xy", remove_invisible=False)
        affine = albumentations.Affine(**amounts, fill=PADDING[0], p=1)
        compose = albumentations.Compose([affine], keypoint_params=points)
        self._seeded.append(compose)
        return partial(_move, compose)
