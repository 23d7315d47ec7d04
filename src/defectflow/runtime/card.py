"""The model card: everything besides the network that turns an image into a verdict."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

FORMAT = 2
CARD_FILE = "card.json"
NETWORK_FILE = "model.onnx"
_DESCRIPTIONS = ("threshold_note", "precision_note", "lineage", "format")


class ModelError(ValueError):
    """A model folder is missing, damaged or too new."""


@dataclass(frozen=True)
class Card:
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
    frame_check: dict[str, Any] | None = None
    """What `frames` holds each image to, as JSON values. A card of format 1 has none."""
    precision: str = "float32"
    """Or "int8"."""
    precision_note: str = ""
    sha256: str = ""
    """Of the network file."""
    lineage: dict[str, Any] = field(default_factory=dict)
    format: int = FORMAT

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides a verdict. Two models with one fingerprint are the same model."""
        fields = {key: value for key, value in asdict(self).items() if key not in _DESCRIPTIONS}
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    def save(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=2, ensure_ascii=False)
        (folder / CARD_FILE).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        frozen: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**frozen)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / CARD_FILE
        if not path.is_file():
            raise ModelError(f"{folder} is not a model folder: it has no {CARD_FILE}.")
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] <= FORMAT:
                card = cls.from_fields(fields)
                if "threshold" not in fields or not 0 <= card.threshold <= 1:
                    raise ValueError("it needs a threshold from 0 to 1")
                return card
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path} is damaged: {error}") from error
        raise ModelError(f"{path} has format {fields['format']}, but this program reads up to {FORMAT}.")
