"""Which images are cropped together, and what the crops aim at. It follows from the seed, so a run repeats."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example

_AT_BOXES = 0.7  # the share of aimed crops that hold a labelled box
_AT_ALARMS = 0.15  # and a false alarm, once there are enough. The rest show any place in any image
_FEW_ALARMS = 32  # with fewer images that have any, their share shrinks, or the same few would fill every batch
_MOST_FAVOUR = 8  # times, that one of a few good parts is drawn for background as often as a defective one
_BALANCE = 0.5  # a class is drawn by this power of the number of its images
USUAL_REPEATS = 5
MANY_REPEATS = 20
"""Crops for each labelled box. A network first learns sooner from plain crops, and later needs more varied ones than
usual, or it learns the boxes by heart."""

Boxes = list[list[float]]
"""Rows of x0, y0, x1, y1 in an image's own pixels."""


class Aim(NamedTuple):
    """What one crop is to show."""

    box: list[float]
    """As x0, y0, x1, y1 in shares of the image's longer side."""
    anywhere: bool
    """Whether the box only gives the crop's size. That follows the labelled boxes, so it tells the network nothing."""


class CropRequest(NamedTuple):
    """A request for the crops of one batch's images, with the seed that decides them."""

    seed: tuple[int, ...]
    images: list[tuple[int, list[Aim]]]
    """Each image's index, and an aim for each of the crops that share its decoding."""
    calm: bool
    """Whether zoom and shift are small, as they are at the end of training."""
    repeats: float = USUAL_REPEATS
    """How many crops there have been for each labelled box."""


def box_shares(examples: Sequence[Example]) -> list[NDArray[np.float64]]:
    """Return the chance of each image's boxes to be aimed at, which sum to 1 over all images.

    A rare class gets more than its part, and an image that is crowded with a class no more than any other that has it.
    """
    counts = [Counter(example.classes.tolist()) for example in examples]
    images = Counter(name for count in counts for name in count)
    total = sum(number**_BALANCE for number in images.values())
    return [
        np.array([images[name] ** (_BALANCE - 1) / count[name] / total for name in example.classes.tolist()])
        for example, count in zip(examples, counts, strict=True)
    ]


class Sampler:
    """A source of crop requests, for `draws` images in an epoch. If it is not `aimed`, every image is as likely."""

    def __init__(
        self, examples: Sequence[Example], draws: int, batch_size: int, crops_per_image: int, seed: int, aimed: bool
    ) -> None:
        self._draws = draws
        self._batch_size = batch_size
        self._crops_per_image = crops_per_image
        self._seed = seed
        self._aimed = aimed
        self._longer_sides = [max(example.width, example.height) for example in examples]
        self._boxes = [example.boxes / side for example, side in zip(examples, self._longer_sides, strict=True)]
        self._box_shares = box_shares(examples)
        self._image_shares = np.array([shares.sum() for shares in self._box_shares])
        self._background = _background_weights(examples) if aimed else np.ones(len(examples))
        self._all_boxes = np.concatenate(self._boxes)
        self._all_shares = np.concatenate(self._box_shares).cumsum()

    def requests(self, epoch: int, alarms: Mapping[int, Boxes], calm: bool = False) -> Iterator[CropRequest]:
        """Yield an epoch's requests, with a few more images where they fill the last batch.

        `alarms` are where the network has raised false alarms, by each image's index.
        """
        random = np.random.default_rng([self._seed, epoch])
        shares = self._shares(alarms)
        count = self._draws
        repeats = epoch * count * self._crops_per_image / len(self._all_boxes) if self._aimed else USUAL_REPEATS
        # Evenly spaced draws give each image its share of the epoch, where independent ones would miss a third.
        order = random.permutation(len(shares))
        drawn = order[_pick(shares.sum(1)[order].cumsum(), (np.arange(count) + random.random()) / count)]
        rows = np.resize(random.permutation(drawn), (math.ceil(count / self._batch_size), self._batch_size))
        for number, row in enumerate(rows.tolist(), 1):
            images = [(index, self._aims(index, shares[index], alarms, random)) for index in row]
            yield CropRequest((self._seed, epoch, number), images, calm, repeats)

    def _shares(self, alarms: Mapping[int, Boxes]) -> NDArray[np.float64]:
        """The chance [n, 3] that a crop is of each image and aims at a box, at a false alarm, or anywhere."""
        shares = np.zeros((len(self._boxes), 3))
        if self._aimed:
            alarmed = [index for index, boxes in alarms.items() if boxes]
            weights = self._background[alarmed]
            shares[:, 0] = _AT_BOXES * self._image_shares
            shares[alarmed, 1] = _AT_ALARMS * weights / max(weights.sum(), _FEW_ALARMS)
        shares[:, 2] = (1 - shares.sum()) * self._background / self._background.sum()
        return shares

    def _aims(
        self, index: int, shares: NDArray[np.float64], alarms: Mapping[int, Boxes], random: np.random.Generator
    ) -> list[Aim]:
        aims = []
        for kind, draw in random.random((self._crops_per_image, 2)) * (shares.sum(), 1):
            if kind < shares[0]:
                box = self._boxes[index][_pick(self._box_shares[index].cumsum(), draw)]
            elif kind < shares[0] + shares[1]:
                box = np.divide(alarms[index][int(draw * len(alarms[index]))], self._longer_sides[index])
            else:
                box = self._all_boxes[_pick(self._all_shares, draw)]
            aims.append(Aim(box.tolist(), anywhere=bool(kind >= shares[0] + shares[1])))
        return aims


def _background_weights(examples: Sequence[Example]) -> NDArray[np.float64]:
    """Give images without boxes half of the background. Only a false alarm on one of those scraps a good part."""
    empty = np.array([not len(example.boxes) for example in examples])
    return np.where(empty, np.clip((~empty).sum() / max(empty.sum(), 1), 1, _MOST_FAVOUR), 1.0)


def _pick(running_sums: NDArray[np.float64], draws: NDArray[np.float64]) -> NDArray[np.intp]:
    """Turn draws from 0 up to 1 into indices, each as likely as its term in `running_sums`."""
    picked: NDArray[np.intp] = np.searchsorted(running_sums[:-1], draws * running_sums[-1], side="right")
    return picked
