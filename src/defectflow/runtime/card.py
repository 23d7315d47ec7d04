"""The model card: everything besides the network that turns an image into a verdict."""

import hashlib
import json
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, Self, get_args, get_origin, get_type_hints

from .rules import Rules

FORMAT = 2
CARD_FILE = "card.json"
NETWORK_FILE = "model.onnx"
ANOMALY_FILE = "anomaly.onnx"
"""The network that ships beside a detector, if one does."""
ANOMALY = "anomaly"
"""The one class of a model that knows no defect classes."""
KINDS = ("detector", "good-parts", "ok-ng")
_DESCRIPTIONS = ("threshold_note", "precision_note", "lineage", "format", "reference")
_CHECKSUM = "checksum"
_OPTIONAL = (
    "kind",
    "anomaly_size",
    "anomaly_sha256",
    "anomaly_threshold",
    "rules",
    "review_from",
    "required_score",
    "box_allowance",
    "reference",
)
"""Left out of the file at their defaults, so a runtime that does not know one reads just the cards that it can obey."""
_SINCE_FORMAT_2 = ("max_per_class", "frame_check", *_OPTIONAL)
_RUNTIME_SINCE_FORMAT_2 = "defectflow_runtime/verdict.py"
_MAX_INPUT_SIZE = 2**16

JsonObject = dict[str, Any]
"""Parsed JSON whose fields have not been checked yet, or are free to choose."""


class ModelError(ValueError):
    """A model folder is missing, damaged or too new."""


@dataclass(frozen=True)
class Card:
    """A model's classes, threshold and other settings, as its `card.json` holds them."""

    classes: tuple[str, ...]
    """In the order of the network's scores."""
    input_size: int
    """Images are resized so that their longer side has this many pixels."""
    good_classes: tuple[str, ...] = ()
    """Detected and listed, but never a reason for NG."""
    threshold: float = 0.5
    """A defect detection with at least this score makes a part NG."""
    threshold_note: str = ""
    class_agnostic: bool = False
    """Whether its one class stands for every kind of defect."""
    nms: str = "hard"
    """Or the soft forms "linear" and "gaussian", which lower the scores of overlapping boxes."""
    nms_iou: float = 0.5
    nms_sigma: float = 0.5
    voting: bool = False
    """Whether a box that NMS keeps is averaged with its close neighbours."""
    max_per_class: int = 100
    """The most detections of one class that are kept in an image."""
    overlap: int | None = None
    """How far tiles reach into each other, in input pixels. Without it, an image is always judged whole."""
    bits: tuple[int, ...] = (8,)
    """The bit depths of the training data. An image of another depth gets the verdict ERROR."""
    window: tuple[float, float] | None = None
    """The values of an image deeper than 8 bits that become 0 and 255."""
    frame_check: JsonObject | None = None
    """What `frames` holds each image to, as JSON values. A card of format 1 has none."""
    precision: str = "float32"
    """Or "int8"."""
    precision_note: str = ""
    sha256: str = ""
    """Of the network file."""
    lineage: JsonObject = field(default_factory=dict)
    format: int = FORMAT
    kind: str = "detector"
    """One of `KINDS`. The others have the one class `ANOMALY`."""
    anomaly_size: int | None = None
    """The input size of the network beside the detector, which adds the class `ANOMALY`. None if there is none."""
    anomaly_sha256: str = ""
    anomaly_threshold: float | None = None
    """The threshold of that network's detections."""
    rules: Rules = field(default_factory=Rules)
    review_from: float | None = None
    """From this score up to `threshold`, a part is REVIEW. None if no part ever is."""
    required_score: float = 0.5
    """From this score, a class in `rules.required` is seen."""
    box_allowance: float = 0.0
    """The share by which a box is grown before a rule may excuse it, since the network may draw it too small."""
    reference: JsonObject | None = field(default=None, repr=False)
    """What `monitor` compares a line with, as JSON values. Older cards have none."""

    @property
    def finds_classes(self) -> bool:
        """Whether it was taught boxes, so that it can be held to them. Other models give only verdicts."""
        return self.kind == "detector"

    @property
    def own_thresholds(self) -> dict[str, float]:
        """The thresholds of the classes that are not held to `threshold`."""
        beside = {} if self.anomaly_threshold is None else {ANOMALY: self.anomaly_threshold}
        return beside | dict.fromkeys(self.rules.required, self.required_score) | self.rules.thresholds

    def threshold_of(self, name: str) -> float:
        """Return the score from which a defect of this class makes a part NG, or a required class is seen."""
        return self.own_thresholds.get(name, self.threshold)

    def stops_from(self, name: str) -> float:
        """Return the score from which a defect of this class keeps a part from OK, if only for a review."""
        return self.own_thresholds.get(name, self.threshold if self.review_from is None else self.review_from)

    def listed_from(self, name: str) -> float:
        """Return the score from which a class is listed by default: where it matters, or would without a rule."""
        unruled = self.anomaly_threshold if name == ANOMALY else None
        return min(self.stops_from(name), self.threshold if unruled is None else unruled)

    @property
    def lowest_score(self) -> float:
        """The score under which no detection has any bearing on the verdict."""
        return min(map(self.listed_from, (*self.classes, *self.own_thresholds)))

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides a verdict. Two models with one fingerprint are the same model."""
        return _checksum({key: value for key, value in self._fields().items() if key not in _DESCRIPTIONS})

    def to_json(self) -> str:
        """Return the text of the card's file. A card keeps its format, since its model ships a runtime for that one."""
        fields = json.loads(json.dumps(self._fields()))
        if self.format == 1:
            for key in _SINCE_FORMAT_2:
                fields.pop(key, None)
                if not self._has_default(key):
                    raise ValueError(f"A card of format 1 cannot hold {key}.")
        else:
            fields[_CHECKSUM] = _checksum(fields)
        return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"

    def _fields(self) -> JsonObject:
        return {key: v for key, v in asdict(self).items() if not (key in _OPTIONAL and self._has_default(key))}

    def _has_default(self, key: str) -> bool:
        return bool(getattr(self, key) == getattr(Card(self.classes, self.input_size), key))

    def save(self, folder: Path) -> None:
        (folder / CARD_FILE).write_bytes(self.to_json().encode())

    @classmethod
    def from_fields(cls, fields: JsonObject) -> Self:
        """Make a card from JSON values. An unknown or mistyped field is a ValueError."""
        return cls(**_checked(cls, fields))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a model folder's card, and refuse one that was edited, is mistyped or is too new."""
        path = folder / CARD_FILE
        if not path.is_file():
            raise ModelError(f"{folder} is not a model folder: it has no {CARD_FILE}.")
        try:
            fields = json.loads(path.read_bytes())
            if _format_of(fields) <= FORMAT:
                card = cls.from_fields(_verified(fields, folder))
                card._require_usable()
                return card
        except (ValueError, TypeError, RecursionError) as error:
            raise ModelError(f"{path} is damaged: {error}. Pull the model again.") from error
        raise ModelError(f"{path} has format {fields['format']}, but this program reads up to {FORMAT}.")

    def _require_usable(self) -> None:
        usable = {
            "classes": 0 < len(self.classes) == len(set(self.classes)),
            "input_size": 0 < self.input_size <= _MAX_INPUT_SIZE,
            "threshold": 0 <= self.threshold <= 1,
            "nms": self.nms in ("hard", "linear", "gaussian"),
            "nms_iou": 0 <= self.nms_iou <= 1,
            "nms_sigma": self.nms_sigma > 0,
            "max_per_class": self.max_per_class > 0,
            "overlap": self.overlap is None or self.overlap >= 0,
            "bits": len(self.bits) > 0,
            "window": self.window is None or self.window[0] <= self.window[1],
            "kind": self.kind in KINDS,
            "anomaly_size": self.anomaly_size is None or 0 < self.anomaly_size <= _MAX_INPUT_SIZE,
            "review_from": self.review_from is None or 0 < self.review_from <= self.threshold,
            "box_allowance": self.box_allowance >= 0,
            "own_thresholds": all(0 < score <= 1 for score in self.own_thresholds.values()),
        }
        for key, is_usable in usable.items():
            if not is_usable:
                raise ValueError(f"{key} cannot be {getattr(self, key)!r:.50}")


def _checked(record: type, fields: JsonObject) -> JsonObject:
    """Return JSON values as the arguments of a card or of its rules."""
    types = get_type_hints(record)
    arguments = {}
    for key, value in fields.items():
        if key not in types:
            raise ValueError(f"it has the unknown field {key!r:.50}")
        is_rules = types[key] is Rules and isinstance(value, dict)
        arguments[key] = Rules(**_checked(Rules, value)) if is_rules else _frozen(value)
        if not _has_type(arguments[key], types[key]):
            raise ValueError(f"{key} cannot be {value!r:.50}")
    return arguments


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _format_of(fields: Any) -> int:
    number = fields.get("format") if isinstance(fields, dict) else None
    if type(number) is not int or number < 1:
        raise ValueError("it names no format")
    return number


def _verified(fields: JsonObject, folder: Path) -> JsonObject:
    """Return a file's fields without the checksum. Format 1 has none, so a newer card must not pass for it."""
    if fields["format"] > 1:
        content = {key: value for key, value in fields.items() if key != _CHECKSUM}
        if fields.get(_CHECKSUM) != _checksum(content):
            raise ValueError("it does not match its checksum, so it was changed after the gate judged the model")
        return content
    if fields.keys() & {_CHECKSUM, *_SINCE_FORMAT_2} or (folder / _RUNTIME_SINCE_FORMAT_2).exists():
        raise ValueError("it claims format 1, which has no checksum, but the model is newer")
    missing = get_type_hints(Card).keys() - {*fields, *_SINCE_FORMAT_2}
    if missing:
        raise ValueError(f"it lacks {min(missing)}")
    return fields


def _checksum(fields: JsonObject) -> str:
    """Digest the values, not the text, so that other line endings or another layout do no harm."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _has_type(value: Any, kind: Any) -> bool:
    origin = get_origin(kind)
    members = get_args(kind)
    if origin is UnionType:
        return any(_has_type(value, member) for member in members)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        if members[-1] is Ellipsis:
            members = members[:1] * len(value)
        return len(value) == len(members) and all(map(_has_type, value, members))
    if origin is dict and members[1] is float:
        return isinstance(value, dict) and all(_has_type(each, float) for each in value.values())
    if kind is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    return type(value) is (origin or kind)
