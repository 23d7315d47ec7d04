"""Fitting the frame check of the model that ships, on training and validation images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from defectflow.data.parts import Part
from defectflow.export.variations import LADDERS, Degradation, everyday, mended
from defectflow.runtime import Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.frames import CAUSES, FrameCheck, Limits, distances
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.likeness import Floats, Gaussian, whole
from defectflow.runtime.measures import Measures, measure
from defectflow.runtime.preprocess import resized

_PIXELS = 70_000_000  # at the input size, of the images that are sampled
_IMAGES = (24, 500)
_LADDER_SHARE = 0.08
_FEW_GOOD_PARTS = 20
_MIN_DEFECTS = 10  # that the model must find, to show that a degradation is harmless
_HARMLESS_LOSS = 0.03
_AXES = 48
_RIDGE = 1e-3
_FOLDS = 5
_CLEAN_SHARE = 0.997
_HARMLESS_SHARE = 0.9
_ROOM = 4.0
_MIN_ROOM = 0.05
_SIDE_SLACK = 1.5
_ASPECT_SLACK = 1.15


@dataclass(frozen=True)
class _Frame:
    """A part's image at the network's input size."""

    image: Pixels
    defects: NDArray[np.float32]
    """The boxes [n, 4] of its labelled defects."""
    scale: float
    group: str


@dataclass(frozen=True)
class _View:
    """What the check and the model saw in a frame, or in a changed copy of it."""

    measures: Measures
    regions: Floats
    found: int
    """How many of its labelled defects a detection touches."""
    group: str


def fit_frame_check(inspector: Inspector, training: Sequence[Part], validation: Sequence[Part]) -> FrameCheck:
    """Fit limits that pass clean frames, and degraded ones as long as the model finds its defects in them."""
    parts = [*training, *validation]
    good_classes = inspector.card.good_classes
    pixels = np.mean([min(p.width, p.height) / max(p.width, p.height) for p in parts]) * inspector.card.input_size**2
    count = int(np.clip(_PIXELS // pixels, *_IMAGES))
    few_good = len({part.group for part in parts if not part.defect_classes(good_classes)}) < _FEW_GOOD_PARTS
    views = inspect_each(partial(_sound_views, inspector, few_good), _sample(parts, count))
    sound = [view for each in views for view in each]
    defective = [part for part in validation if part.defect_classes(good_classes)]
    frames = [_load(inspector, part) for part in _sample(defective, math.ceil(count * _LADDER_SHARE))]
    harmless = _harmless_views(inspector, frames)
    return _fitted(parts, sound, harmless)


def _fitted(parts: Sequence[Part], sound: list[_View], harmless: list[list[_View]]) -> FrameCheck:
    everything = sound + [view for rung in harmless for view in rung]
    values = _held_out_values(everything)
    clean, *rungs = np.split(values, np.cumsum([len(each) for each in (sound, *harmless)])[:-1])
    groups = len({view.group for view in sound})
    limits = {}
    for column, (name, causes) in enumerate(CAUSES.items()):
        low, high = (
            sign * _upper_limit(sign * clean[:, column], [sign * r[:, column] for r in rungs], groups)
            for sign in (-1, 1)
        )
        limits[name] = Limits(low if causes.low else -math.inf, high if causes.high else math.inf)
    sizes = len({part.group for part in parts})
    side = _range([max(part.width, part.height) for part in parts], _SIDE_SLACK, sizes)
    aspect = _range([part.width / part.height for part in parts], _ASPECT_SLACK, sizes)
    return FrameCheck(side, aspect, limits, *_gaussians(everything))


def _sample(parts: Sequence[Part], count: int) -> list[Part]:
    return sorted(parts, key=lambda part: part.digest)[:count]


def _load(inspector: Inspector, part: Part) -> _Frame:
    scale = inspector.card.input_size / max(part.width, part.height)
    defects = part.boxes[~np.isin(part.classes, inspector.card.good_classes)] * np.float32(scale)
    return _Frame(resized(read_image(part.path), inspector.card), defects, scale, part.group)


def _view(inspector: Inspector, frame: _Frame, image: Pixels) -> _View:
    card = inspector.card
    candidates, regions = inspector.run(image, image.shape[1::-1], card.threshold)
    assert regions is not None
    scores = candidates.scores[:, ~np.isin(card.classes, card.good_classes)]
    boxes = candidates.boxes[(scores >= card.threshold).any(1), None]
    touches = ((boxes[..., :2] < frame.defects[:, 2:]) & (boxes[..., 2:] > frame.defects[:, :2])).all(2)
    return _View(measure(image), regions, int(touches.any(0).sum()), frame.group)


def _sound_views(inspector: Inspector, mend: bool, part: Part) -> list[_View]:
    frame = _load(inspector, part)
    random = np.random.default_rng(list(part.digest.encode()))
    images = [frame.image, everyday(frame.image, frame.scale, random)]
    if mend and len(frame.defects):
        images.append(mended(frame.image, frame.defects))
    return [_view(inspector, frame, image) for image in images]


def _degraded_view(inspector: Inspector, degrade: Degradation, strength: float, frame: _Frame) -> _View:
    return _view(inspector, frame, degrade(frame.image, strength))


def _harmless_views(inspector: Inspector, frames: list[_Frame]) -> list[list[_View]]:
    """Climb each ladder of degradations until the model loses defects, and return the views of each rung before."""
    before = np.array([_view(inspector, frame, frame.image).found for frame in frames])
    if before.sum() < _MIN_DEFECTS:
        return []
    rungs = []
    for degrade, strengths in LADDERS:
        for strength in strengths:
            views = list(inspect_each(partial(_degraded_view, inspector, degrade, strength), frames))
            if before.sum() - sum(view.found for view in views) > _HARMLESS_LOSS * before.sum():
                break
            rungs.append(views)
    return rungs


def _held_out_values(views: list[_View]) -> NDArray[np.float64]:
    """Return each view's value for each of `CAUSES`. Its distances are from a fit that has not seen its group."""
    folds = np.unique([view.group for view in views], return_inverse=True)[1] % _FOLDS
    values = np.empty((len(views), len(CAUSES)))
    for fold in np.unique(folds):
        gaussians = _gaussians([view for view, own in zip(views, folds, strict=True) if own != fold] or views)
        for row in np.flatnonzero(folds == fold):
            named = views[row].measures._asdict() | distances(*gaussians, views[row].regions)
            values[row] = [named[name] for name in CAUSES]
    return values


def _gaussians(views: list[_View]) -> tuple[Gaussian, Gaussian]:
    regions = np.stack([view.regions for view in views])
    return _gaussian(whole(regions)), _gaussian(regions)


def _gaussian(features: Floats) -> Gaussian:
    """Fit [views, places, F] by probabilistic PCA."""
    mean = features.mean(0)
    offsets = (features - mean).reshape(-1, features.shape[2]).astype(np.float64)
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    count = max(1, min(_AXES, len(offsets) // 4, len(variances) - 1))
    kept = np.append(variances[-count:], variances[:-count].mean()).clip(min=0)
    spreads = np.sqrt(kept + _RIDGE * variances.mean() + 1e-12)
    return Gaussian(mean, axes[:, -count:].astype(np.float32), spreads.astype(np.float32))


def _upper_limit(clean: NDArray[np.float64], harmless: list[NDArray[np.float64]], groups: int) -> float:
    usual, top = np.quantile(clean, [0.8, _CLEAN_SHARE])
    needed = top + _MIN_ROOM + (top - usual) * _ROOM / math.sqrt(groups)
    return float(max([needed, *(np.quantile(rung, _HARMLESS_SHARE) + _MIN_ROOM for rung in harmless)]))


def _range(values: list[float], slack: float, groups: int) -> Limits:
    room = slack * (max(values) / min(values)) ** (1 / groups)
    return Limits(min(values) / room, max(values) * room)
