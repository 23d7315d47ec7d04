"""Measuring the reference that ships in a model's card, on training and validation images."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.export.sampling import shuffled
from defectflow.runtime import Card
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.images import read_image
from defectflow.runtime.look import packed_look
from defectflow.runtime.measures import survey
from defectflow.runtime.preprocess import resized
from defectflow.runtime.reference import Reference

_PIXELS = 80_000_000  # of all the images that are decoded
_IMAGES = (40, 240)  # the fewest and the most that are measured
_DEFECTIVE_SHARE = 0.25  # of those, where there are enough good parts, since a line shows mostly good ones
_PICTURES = 3
_PICTURE_SIDE = 256


def with_reference(card: Card, dataset: Dataset) -> Card:
    """Return the card with a reference of the dataset that the model learned from. The test split takes no part."""
    ordered = shuffled(dataset.split("train") + dataset.split("val"))
    count = int(np.clip(_PIXELS / np.mean([each.width * each.height for each in ordered]), *_IMAGES))
    good = [each for each in ordered if not each.is_defective(dataset.good_classes)]
    defective = [each for each in ordered if each.is_defective(dataset.good_classes)]
    defective = defective[: max(round(_DEFECTIVE_SHARE * count), count - len(good))]
    good = good[: count - len(defective)]
    sample = good + defective
    reference = Reference(
        good=b"".join(inspect_each(partial(_look, card), good)),
        defective=b"".join(inspect_each(partial(_look, card), defective)),
        groups=len({each.group for each in sample}),
        pictures=tuple(_picture(card, each) for each in sample[:_PICTURES]),
    )
    return replace(card, reference=reference.to_json())


def _look(card: Card, example: Example) -> bytes:
    return packed_look(survey(resized(read_image(example.path), card)))


def _picture(card: Card, example: Example) -> bytes:
    small = resized(read_image(example.path), replace(card, input_size=_PICTURE_SIDE))
    return cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
