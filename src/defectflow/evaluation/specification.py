"""The labels as a plant's rules read them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from defectflow.data.examples import Example
from defectflow.runtime.rules import Rules


def excused_labels(example: Example, rules: Rules, good_classes: Collection[str]) -> NDArray[np.str_]:
    """Return the rule that excuses each labelled box: "region", "min_size", or "" if none does."""
    excuses = rules.measure(example.boxes, example.classes, (example.width, example.height), ranked=False).excuses
    excuses[np.isin(example.classes, list(good_classes))] = ""
    return excuses


def without_excused(example: Example, rules: Rules, good_classes: Collection[str]) -> Example:
    """Return the example without the defects that are within the specification."""
    if not rules.can_excuse:
        return example
    kept = excused_labels(example, rules, good_classes) == ""
    return replace(example, boxes=example.boxes[kept], classes=example.classes[kept], ignored=example.ignored[kept])


def ignoring_excused(example: Example, rules: Rules, good_classes: Collection[str]) -> Example:
    """Return the example in which those defects count neither for nor against AP."""
    if not rules.can_excuse:
        return example
    return replace(example, ignored=example.ignored | (excused_labels(example, rules, good_classes) != ""))


def absences(example: Example, rules: Rules) -> set[str]:
    """Name, as defects, the required classes that are not labelled on a part."""
    return {absence(name) for name in rules.required if name not in example.classes}


def absence(name: str) -> str:
    """Name the defect that it is to lack a required class."""
    return f"no {name}"


def is_rejectable(example: Example, rules: Rules, good_classes: Collection[str]) -> bool:
    """Tell whether the labels put a part outside the specification."""
    return without_excused(example, rules, good_classes).is_defective(good_classes) or bool(absences(example, rules))
