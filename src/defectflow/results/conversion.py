"""Turning records into JSON values, and stored JSON values back into records.

A record is a dataclass, and each of its fields is a key in JSON. A field that differs says so in its metadata, as in
`error: str | None = field(default=None, metadata=OPTIONAL)`.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import PurePath
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin, get_type_hints, overload

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

JsonObject = dict[str, Any]
"""Values that are truly free-form: parsed JSON, or a user's settings by `section.key`."""

HIDDEN = {"json": "hidden"}
"""Marks a field that JSON never shows. It needs a default."""
OPTIONAL = {"json": "optional"}
"""Marks a field that JSON leaves out while it is None."""
INLINE = {"json": "inline"}
"""Marks a mapping whose entries stand beside the other fields. In reading, it takes the keys that they do not."""

Record = TypeVar("Record", bound="DataclassInstance")


@overload
def to_json(value: "DataclassInstance") -> JsonObject: ...
@overload
def to_json(value: object) -> Any: ...
def to_json(value: object) -> Any:
    """Convert a record, or a collection of records, to plain dicts and lists. NaN and infinity become None."""
    if is_dataclass(value) and not isinstance(value, type):
        converted = {}
        for field in fields(value):
            entry = getattr(value, field.name)
            if field.metadata == INLINE:
                converted.update(to_json(entry))
            elif field.metadata != HIDDEN and not (field.metadata == OPTIONAL and entry is None):
                converted[field.name] = to_json(entry)
        return converted
    if isinstance(value, Mapping):
        return {key: to_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(entry) for entry in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, PurePath) else value


def from_json(record_type: type[Record], stored: Mapping[str, object]) -> Record:
    """Read a record back from its JSON form, which an earlier or a later release may have written.

    A key that the record does not know is passed over, and a field that is not stored takes its default.
    """
    hints = get_type_hints(record_type)
    values = {}
    for field in fields(record_type):
        if field.metadata == INLINE:
            values[field.name] = {key: entry for key, entry in stored.items() if key not in hints}
        elif field.name in stored:
            values[field.name] = _read(hints[field.name], stored[field.name])
    return record_type(**values)


def _read(hint: Any, value: Any) -> Any:
    """Give a stored value the type that `hint` names. Of a union, only `X | None` is followed."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if value is None:
        return None
    if origin in (Union, UnionType):
        choices = [choice for choice in arguments if choice is not NoneType]
        return _read(choices[0], value) if len(choices) == 1 else value
    if isinstance(hint, type) and is_dataclass(hint):
        return from_json(hint, value)
    if isinstance(hint, type) and issubclass(hint, PurePath):
        return hint(value)
    if origin and isinstance(value, dict):
        return {key: _read(arguments[1], entry) for key, entry in value.items()}
    if origin and isinstance(value, list):
        entries = [_read(arguments[0], entry) for entry in value]
        return tuple(entries) if origin is tuple else entries
    return value
