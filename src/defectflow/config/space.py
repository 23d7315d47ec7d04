"""The search space as params.yaml declares it: for each `train` setting, its choices, its range or its subsets."""

import difflib
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from defectflow.config.recipes import BASELINES, RECIPES

MAX_CHOICES = 100
_FIXED = {
    "teacher": "it may have trained on the images that score the trials",
    "processes": "it is a property of the machine",
    "seed": "a lucky seed is no finding",
    "device": "it is a property of the machine",
    "weights": "compare starting weights with ablate",
    "int8": "each export decides that for itself",
    "class_agnostic": "the mAP of one class cannot be compared with that of several",
}


class Range(BaseModel):
    """The numbers from `low` to `high`, both included."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: int | float
    high: int | float
    log: bool = False
    step: float | None = None


class Subset(BaseModel):
    """Every subset of a list, for a setting whose value is a list."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    subset: tuple[Any, ...]


Dimension = tuple[Any, ...] | Range | Subset
Space = dict[str, Dimension]
Settings = dict[str, Any]
"""Values of `train` settings by name. Which of them there are is up to the user's space."""


def parse_space(declared: Any, schema: type[BaseModel]) -> Space:
    """Read a declared space. Each value is converted and checked as its setting in `schema` would be."""
    if not isinstance(declared, dict) or not declared:
        raise ValueError("Give settings with their values, such as {zoom: [1, 1.5]}")
    space: Space = {}
    for written, values in declared.items():
        key = str(written).removeprefix("train.")
        if key not in schema.model_fields:
            nearest = difflib.get_close_matches(key, schema.model_fields, 1, 0)[0]
            raise ValueError(f"{key:.60} is not a train setting. Did you mean {nearest}")
        if key in _FIXED or key in space:
            raise ValueError(f"{key} cannot be searched: {_FIXED.get(key, 'it is given twice')}")
        field = schema.model_fields[key]
        kind: Any = Annotated[field.annotation, field]
        adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
        try:
            space[key] = _recipes(values) if key == "recipe" else _dimension(values, adapter)
        except ValidationError as error:
            fault = error.errors()[0]
            where = "".join(f" {name}" for name in fault["loc"] if isinstance(name, str))
            raise ValueError(f"{key}{where} is {fault['input']!r:.60}: {fault['msg']}") from error
        except ValueError as error:
            raise ValueError(f"{key} {error}") from error
    return space


def _dimension(values: Any, setting: TypeAdapter[Any]) -> Dimension:
    if not isinstance(values, dict):
        return tuple(dict.fromkeys(map(setting.validate_python, _choices(values))))
    if "subset" in values:
        return Subset(subset=setting.validate_python(_choices(Subset(**values).subset)))
    written = Range(**values)
    low = setting.validate_python(written.low)
    high = setting.validate_python(written.high)
    if isinstance(low, bool) or not low < high:
        raise ValueError("needs numbers, with low below high")
    if written.log and (low <= 0 or written.step):
        raise ValueError("has a log scale, which needs a low above 0 and no step")
    if written.step is not None and not (written.step > 0 and (isinstance(low, float) or written.step.is_integer())):
        raise ValueError("needs a step above 0, and a whole one between whole numbers")
    return written.model_copy(update={"low": low, "high": high})


def _choices(values: Any) -> list[Any]:
    if not isinstance(values, list | tuple) or not 0 < len(values) <= MAX_CHOICES:
        raise ValueError(f"needs a list of up to {MAX_CHOICES} choices, or a range such as {{low: 1, high: 2}}")
    return list(values)


def _recipes(values: Any) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(str(name).strip().lower() for name in _choices(values)))
    for name in names:
        if name not in RECIPES or name in BASELINES:
            raise ValueError(f"{name:.60} is not one that can ship; 'defectflow recipes' lists them")
    return names
