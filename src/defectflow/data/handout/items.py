"""What goes into a handout, and the manifest that lists it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from defectflow.data.examples import ONE_CLASS
from defectflow.data.origin import Role
from defectflow.results.suggestions import Prelabel
from defectflow.runtime.card import ANOMALY, Card

Tool = Literal["labelme", "cvat", "label-studio"]
MANIFEST_FILE = "defectflow-handout.json"
IMAGES_FOLDER = "images"


def is_heat(name: str, card: Card) -> bool:
    """Tell whether one of a model's classes is a patch network's."""
    return name == ANOMALY and (not card.finds_classes or card.anomaly_size is not None)


def label_of(name: str, card: Card) -> str:
    """Return a model's class as a label. A detector that learned a patch network's could not ship beside one."""
    return ONE_CLASS if is_heat(name, card) else name


@dataclass(frozen=True)
class Item:
    """An image that is to be labelled."""

    path: Path
    role: Role
    name: str | None = None
    """What people call it, if that is not its file's name."""
    prelabels: tuple[Prelabel, ...] = ()


@dataclass(frozen=True)
class HandedImage:
    """An image as it lies in a handout."""

    name: str
    """In `IMAGES_FOLDER`, with the mark of its origin."""
    width: int
    height: int
    prelabels: tuple[Prelabel, ...]


@dataclass(frozen=True)
class Manifest:
    """What a handout held before anybody worked on it."""

    classes: list[str]
    images: list[HandedImage]
    format: int = 1
