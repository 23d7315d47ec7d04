"""The trained network that a training goes on from, and which of its classes are today's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from defectflow.data.examples import ONE_CLASS
from defectflow.data.formats.entry import fold
from defectflow.data.renaming import Renaming
from defectflow.runtime import Card

NewNames = Mapping[str, str | None]
"""A value of `data.classes`."""


@dataclass(frozen=True)
class Parent:
    """A trained network's file of weights, with what is needed to fit them into another plan's network."""

    weights: Path
    classes: tuple[str, ...]
    strides: tuple[int, ...]
    sources: dict[str, list[str]]
    """For each of today's classes, those of `classes` that it starts from: none if it is new, several after a merge."""
    prune: float = 0.0
    """The share of its channels that were removed."""


def class_sources(then: Card, now: Card, renamed_then: NewNames, renamed_now: NewNames) -> dict[str, list[str]]:
    """Work out `Parent.sources`. Two classes are related if one name in the label files has stood for both."""
    if then.class_agnostic:
        return {name: [] if name in now.good_classes else [ONE_CLASS] for name in now.classes}
    if now.class_agnostic:
        return {ONE_CLASS: [name for name in then.classes if name not in then.good_classes]}
    renamings = (Renaming(renamed_then), Renaming(renamed_now))
    labels = {*renamed_then, *renamed_now, *then.classes, *now.classes}
    related = {tuple(fold(renaming.of_label(label) or "") for renaming in renamings) for label in labels}
    return {new: [old for old in then.classes if (fold(old), fold(new)) in related] for new in now.classes}
