"""Fitting the frame check of the model that ships, on training and validation images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.export.mixtures import fit_mixture
from defectflow.export.sampling import covering_sample, shuffled
from defectflow.export.variations import LADDERS, Degradation, everyday, mended
from defectflow.runtime import Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.frames import CAUSES, FrameCheck, Limits, distances
from defectflow.runtime.images import Pixels, read_image
from defectflow.runtime.likeness import SHAPES, Description, Mixture
from defectflow.runtime.measures import Measures, survey
from defectflow.runtime.preprocess import resized

_Change = Literal["none", "everyday", "mended"] | Degradation

_PIXELS = 60_000_000  # at the input size, of all the images that are sampled
_IMAGES = (16, 300)  # the fewest and the most that are sampled
_CHANGED_IMAGES = (6, 60)  # of those, for the copies that a sound line might give
_LADDER_IMAGES = 20  # of the validation split, which are degraded step by step
_MIN_DEFECTS = 10  # that the model must find, to show that a degradation is harmless
_HARMLESS_LOSS = 0.05  # of those defects
_FEW_GOOD_PARTS = 20
_FOLDS = 4
_EMPTY = 0.2  # the structure of a frame that shows nothing
_RARE = 0.05
_USUAL = 0.8  # a quantile
_TAIL_ROOM = 5.0  # over the root of the number of groups, times the distance from the usual to the extreme value
_MIN_ROOM = 0.05
_CLOSELY_HELD = ("features", "texture", "grain", "colours")  # they catch the most that nobody listed, per false alarm
_CLOSE_ROOM = 0.5  # of the room that other limits get
_PATCH_ROOM = 2.0  # times a detector's, since a patch network stops an odd frame by itself
_PASSING: dict[_Change, float] = {"none": 0.997, "everyday": 0.99, "mended": 0.97}  # the share that must pass
_PASSING_DEGRADED = 0.9
_SIDE_ROOM = 1.5
_ASPECT_ROOM = 1.15


@dataclass(frozen=True)
class _Frame:
    """An example's image at the network's input size."""

    image: Pixels
    defects: NDArray[np.float32]
    """The boxes [n, 4] of its labelled defects."""
    scale: float
    """Its pixels for one of the camera's."""
    example: Example


@dataclass(frozen=True)
class _View:
    """What the check and the model saw in a frame, or in a changed copy of it."""

    measures: Measures
    descriptions: dict[str, Description]
    found: int
    """How many of its labelled defects a detection touches."""
    example: Example
    change: _Change


def fit_frame_check(inspector: Inspector, training: Sequence[Example], validation: Sequence[Example]) -> FrameCheck:
    """Fit limits that pass sound frames, and degraded ones as long as the model finds its defects in them."""
    examples = [*training, *validation]
    good_classes = inspector.card.good_classes
    shape = np.mean([min(each.width, each.height) / max(each.width, each.height) for each in examples])
    affordable = int(_PIXELS / (shape * inspector.card.input_size**2))
    good_groups = {example.group for example in examples if not example.defect_classes(good_classes)}
    defective = shuffled([example for example in validation if example.defect_classes(good_classes)])

    ordered = shuffled(examples)
    changed = covering_sample(ordered, int(np.clip(affordable // 4, *_CHANGED_IMAGES)))
    sample = shuffled(changed + ordered[: np.clip(affordable, *_IMAGES)])
    views_of = partial(_views_of, inspector, {each.digest for each in changed}, len(good_groups) < _FEW_GOOD_PARTS)
    views = [view for each in inspect_each(views_of, sample) for view in each]
    if inspector.network:  # a patch network finds something in any degraded frame, which shows nothing
        views += _climb_ladders(inspector, defective[: min(_LADDER_IMAGES, affordable // 6)])
    views = _without_stray_empty_frames(views)

    groups = len({example.group for example in examples})
    side = _range([max(example.width, example.height) for example in examples], _SIDE_ROOM, groups)
    aspect = _range([example.width / example.height for example in examples], _ASPECT_ROOM, groups)
    room = 1.0 if inspector.network else _PATCH_ROOM
    return FrameCheck(side, aspect, _limits(views, room), _mixtures(views))


def _load(inspector: Inspector, example: Example) -> _Frame:
    scale = inspector.card.input_size / max(example.width, example.height)
    defects = example.boxes[~np.isin(example.classes, inspector.card.good_classes)] * np.float32(scale)
    return _Frame(resized(read_image(example.path), inspector.card), defects, scale, example)


def _view(inspector: Inspector, frame: _Frame, image: Pixels, change: _Change, middle_only: bool = False) -> _View:
    surveyed = survey(image)
    defects, descriptions = inspector.observe(image, surveyed, middle_only=middle_only)
    boxes = defects[:, None]
    touches = ((boxes[..., :2] < frame.defects[:, 2:]) & (boxes[..., 2:] > frame.defects[:, :2])).all(2)
    return _View(surveyed.measures, descriptions, int(touches.any(0).sum()), frame.example, change)


def _degraded_view(inspector: Inspector, degradation: Degradation, frame: _Frame) -> _View:
    return _view(inspector, frame, degradation.apply(frame.image), degradation)


def _climb_ladders(inspector: Inspector, examples: Sequence[Example]) -> list[_View]:
    """Degrade defective parts step by step until the model loses defects. Return the views of the steps before."""
    frames = list(inspect_each(partial(_load, inspector), examples))
    before = sum(
        view.found for view in inspect_each(lambda frame: _view(inspector, frame, frame.image, "none"), frames)
    )
    if before < _MIN_DEFECTS:
        return []
    harmless: list[_View] = []
    for ladder in LADDERS:
        for degradation in ladder:
            views = list(inspect_each(partial(_degraded_view, inspector, degradation), frames))
            if sum(view.found for view in views) < (1 - _HARMLESS_LOSS) * before:
                break
            harmless += views
    return harmless


def _views_of(inspector: Inspector, changed: set[str], mend: bool, example: Example) -> list[_View]:
    """View an image as it is. If its digest is in `changed`, also on another day and, with `mend`, without defects."""
    frame = _load(inspector, example)
    view = partial(_view, inspector, frame, middle_only=True)
    plain = view(frame.image, "none")
    if example.digest not in changed:
        return [plain]
    random = np.random.default_rng(list(example.digest.encode()))
    views = [plain, *(view(image, "everyday") for image in everyday(frame.image, frame.scale, random))]
    if mend and len(frame.defects):
        good = mended(frame.image, frame.defects)
        for image in (good, *everyday(good, frame.scale, random)):
            seen = view(image, "mended")
            measures = seen.measures._replace(echo=plain.measures.echo)  # mending copies the surface; a part does not
            views.append(replace(seen, measures=measures))
    return views


def _without_stray_empty_frames(views: list[_View]) -> list[_View]:
    """Leave out the few frames of a dead camera that a dataset may hold, or the check would learn to pass them."""
    if np.quantile([view.measures.structure for view in views], _RARE) < 2 * _EMPTY:
        return views
    empty = {view.example.file for view in views if view.change == "none" and view.measures.structure < _EMPTY}
    return [view for view in views if view.example.file not in empty]


def _mixtures(views: Sequence[_View]) -> dict[str, Mixture]:
    groups = len({view.example.group for view in views})
    return {name: fit_mixture([view.descriptions[name] for view in views], groups) for name in SHAPES}


def _held_out_values(views: Sequence[_View]) -> NDArray[np.float64]:
    """Return each view's value for each of `CAUSES`. Its distances are from a fit that has not seen its group."""
    folds = np.unique([view.example.group for view in views], return_inverse=True)[1] % _FOLDS
    values = np.empty((len(views), len(CAUSES)))
    for fold in np.unique(folds):
        mixtures = _mixtures([views[row] for row in np.flatnonzero(folds != fold).tolist()] or views)
        for row in np.flatnonzero(folds == fold).tolist():
            named = views[row].measures._asdict() | distances(mixtures, views[row].descriptions)
            values[row] = [named[name] for name in CAUSES]
    return values


def _limits(views: Sequence[_View], room: float) -> dict[str, Limits]:
    values = _held_out_values(views)
    lows = -_upper_limits(-values, views, room)
    highs = _upper_limits(values, views, room)
    return {
        name: Limits(low if causes.low else -math.inf, high if causes.high else math.inf)
        for (name, causes), low, high in zip(CAUSES.items(), lows.tolist(), highs.tolist(), strict=True)
    }


def _upper_limits(values: NDArray[np.float64], views: Sequence[_View], usual_room: float) -> NDArray[np.float64]:
    """Return a limit for each column. The fewer the groups, the more room is left for frames that were not seen."""
    groups = len({view.example.group for view in views})
    room = usual_room * np.where(np.isin(list(CAUSES), _CLOSELY_HELD), _CLOSE_ROOM, 1)
    needed = []
    for change in {view.change for view in views}:
        own = values[[view.change == change for view in views]]
        usual, extreme = np.quantile(own, [_USUAL, _PASSING.get(change, _PASSING_DEGRADED)], axis=0)
        tail = _TAIL_ROOM / math.sqrt(groups) if change in ("none", "mended") else 0
        needed.append(extreme + (extreme - usual) * room * tail)
    return np.asarray(np.max(needed, 0) + room * _MIN_ROOM)


def _range(values: list[float], room: float, groups: int) -> Limits:
    """Widen the values' range by the factor `room`, and by more if they vary among few groups."""
    factor = room * (max(values) / min(values)) ** (2 / groups)
    return Limits(min(values) / factor, max(values) * factor)
