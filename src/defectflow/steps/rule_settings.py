"""From the settings under `rules` to a card's `Rules`. A rule that cannot be right for the data is refused."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from defectflow.config.rules import RulesParams
from defectflow.config.schema import Params
from defectflow.data.dataset import Dataset
from defectflow.data.examples import ONE_CLASS, Example
from defectflow.data.formats.entry import fold
from defectflow.errors import InputError
from defectflow.evaluation.specification import is_rejectable
from defectflow.runtime.card import ANOMALY
from defectflow.runtime.rules import Rules, Size
from defectflow.training.anomaly.kinds import choose

_SAME_SIZE = 0.02  # the share by which the sides of one camera's frames may differ
_MOST_FRAMES = 0.95  # a size that this share of the frames have is the size of the line


def rules_for(params: Params, dataset: Dataset) -> Rules:
    """Return the project's rules, with their classes spelt as in the data. Raises InputError for an impossible one."""
    given = params.rules
    if given == RulesParams():
        return Rules()
    used = [example for example in dataset.examples if example.split]
    names = _Names(params, dataset)
    rules = Rules(
        mm_per_pixel=given.mm_per_pixel,
        min_size={name: size for key, size in given.min_size.items() for name in names.sized(key) if size},
        region=given.region,
        thresholds={names.scored(key): score for key, score in given.thresholds.items()},
        required=tuple(sorted({names.required(key) for key in given.required})),
        review_share=given.review_share,
    )
    if rules.can_excuse or rules.mm_per_pixel:
        rules = replace(rules, frame_sizes=_frame_sizes(used, rules))
    _check_region(rules)
    _check_effect(rules, dataset)
    return rules


class _Names:
    """The classes that each kind of rule may name."""

    def __init__(self, params: Params, dataset: Dataset) -> None:
        self._good = set(dataset.good_classes)
        self._learned = _boxed(dataset.split("train"))
        self._defects = _boxed([example for example in dataset.examples if example.split]) - self._good
        choice = choose(dataset, params.train.unknown_defects)
        self._is_detector = choice.detector
        self._is_agnostic = params.train.class_agnostic
        self._has_anomaly = choice.patches is not None

    def sized(self, key: str) -> list[str]:
        """Return the classes that a key of `rules.min_size` stands for."""
        if not self._is_detector or (self._has_anomaly and fold(key) == ANOMALY):
            raise InputError(
                f"rules.min_size cannot apply to {key:.60}: a model that was taught no boxes of a class shows "
                "where a part looks unusual, and does not measure a defect. Label that class with boxes."
            )
        if self._is_agnostic:
            return [self._one_class("min_size", key), *sorted(self._defects)]
        if fold(key) in map(fold, self._good):
            raise InputError(f"rules.min_size names {key}, which is a good class and never makes a part NG.")
        return [_spelt("min_size", key, self._defects)]

    def scored(self, key: str) -> str:
        """Return the class that a key of `rules.thresholds` stands for."""
        if self._has_anomaly and fold(key) == ANOMALY:
            return ANOMALY
        if self._is_detector and self._is_agnostic:
            return self._one_class("thresholds", key)
        return _spelt("thresholds", key, self._learned if self._is_detector else {ANOMALY})

    def required(self, key: str) -> str:
        """Return the class that an entry of `rules.required` stands for."""
        if self._is_agnostic or not self._is_detector:
            cause = "train.class_agnostic is on" if self._is_detector else "too few defects have boxes to train one"
            raise InputError(f"rules.required needs a detector that learns the good classes, but {cause}.")
        name = _spelt("required", key, self._learned)
        if name not in self._good:
            raise InputError(
                f"rules.required names {name}, which is a defect. Add it to data.good_classes if it is not."
            )
        return name

    @staticmethod
    def _one_class(setting: str, key: str) -> str:
        if fold(key) != ONE_CLASS:
            raise InputError(
                f"rules.{setting} names {key:.60}, but with train.class_agnostic the model cannot tell one defect "
                f"from another. Give one value for all, under the name '{ONE_CLASS}'."
            )
        return ONE_CLASS


def _boxed(examples: Sequence[Example]) -> set[str]:
    return {name for example in examples for name in example.classes.tolist()}


def _spelt(setting: str, key: str, known: Collection[str]) -> str:
    spellings = {fold(name): name for name in known}
    if fold(key) in spellings:
        return spellings[fold(key)]
    nearest = difflib.get_close_matches(fold(key), spellings, 1)
    hint = f"Did you mean {spellings[nearest[0]]}?" if nearest else f"It has {', '.join(sorted(known)):.300}."
    raise InputError(f"rules.{setting} names the class {key:.60}, which the model will not have. {hint}")


def _frame_sizes(examples: Sequence[Example], rules: Rules) -> tuple[Size, Size]:
    """The sizes of the line's frames. Crops of many sizes may share a scale, but they share no region."""
    sizes = np.array([(example.width, example.height) for example in examples])
    distinct, counts = np.unique(sizes, axis=0, return_counts=True)
    usual = distinct[counts.argmax()]
    alike = (np.abs(sizes - usual) <= _SAME_SIZE * usual).all(1)
    if alike.mean() >= _MOST_FRAMES:
        sizes = sizes[alike]
    elif rules.region:
        other = examples[alike.argmin()]
        raise InputError(
            f"rules.region is in pixels, so it needs frames of one size. Only {alike.mean():.0%} of the images have "
            f"{usual[0]:,} × {usual[1]:,} pixels, and {other.file} has {other.width:,} × {other.height:,}."
        )
    (least_width, least_height), (width, height) = np.array([sizes.min(0), sizes.max(0)]).tolist()
    return (least_width, least_height), (width, height)


def _check_region(rules: Rules) -> None:
    if rules.region is None or rules.frame_sizes is None:
        return
    width, height = rules.frame_sizes[1]
    for x, y in rules.region:
        if not (0 <= x <= width and 0 <= y <= height):
            raise InputError(
                f"rules.region has the corner [{x:g}, {y:g}] outside the frame of {width:,} × {height:,} pixels. "
                "Give each corner as [x, y], from the top left of the upright image at its full size."
            )
    starts = np.array([complex(*corner) for corner in rules.region])
    ends = np.roll(starts, -1)
    # An edge straddles the line of another if its ends lie on different sides of it.
    first, last = (((ends - starts).conj()[:, None] * (points - starts[:, None])).imag for points in (starts, ends))
    straddles = first * last < -1e-6
    if (straddles & straddles.T).any():
        raise InputError("rules.region crosses itself. Give its corners in their order around the outline.")
    if abs((starts.conj() * ends).imag.sum()) / 2 <= 1:
        raise InputError("rules.region encloses no more than a pixel. Give its corners in pixels, not as shares.")


def _check_effect(rules: Rules, dataset: Dataset) -> None:
    """Refuse rules that leave no defect, or no good part, by which to set a threshold and judge the model."""
    good = dataset.good_classes
    excusing = replace(rules, required=())
    places = {
        "data": [example for example in dataset.examples if example.split],
        "validation split": dataset.split("val"),
        "test split": dataset.split("test"),
    }
    for place, examples in places.items():
        defective = [example for example in examples if example.is_defective(good)]
        if defective and not any(is_rejectable(example, excusing, good) for example in defective):
            settings = " and ".join(f"rules.{key}" for key in ("min_size", "region") if getattr(rules, key))
            raise InputError(
                f"Under {settings}, every labelled defect in the {place} is excused, so nothing could show that a "
                f"defect is found.{_largest(defective, rules, good)}"
            )
    sound = [example for example in places["data"] if not example.is_defective(good)]
    if sound and all(is_rejectable(example, rules, good) for example in sound):
        raise InputError(f"rules.required asks for {' and '.join(rules.required)}, but no good part is labelled so.")


def _largest(examples: Sequence[Example], rules: Rules, good_classes: Collection[str]) -> str:
    """A sentence that shows whether the sizes were given in the wrong unit."""
    if not rules.min_size:
        return ""
    boxes = np.concatenate([each.boxes[~np.isin(each.classes, list(good_classes))] for each in examples])
    side = float((boxes[:, 2:] - boxes[:, :2]).max())
    size = f"{side * rules.mm_per_pixel:.4g} mm" if rules.mm_per_pixel else f"{side:.0f} pixels"
    return f" The largest measures {size}."
