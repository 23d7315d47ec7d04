"""Reading params.yaml and `--set` overrides into `Params`, and writing the commented file."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from defectflow.config.schema import Params
from defectflow.errors import InputError
from defectflow.results import JsonObject

MAX_BYTES = 2**16
_KEYS = {f"{name}.{key}": field for name, section in Params() for key, field in type(section).model_fields.items()}


class _Loader(yaml.SafeLoader):
    """A YAML loader that leaves values as text. YAML's own guesses make `6:2:2` 21722 and `010` 8."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: a key must be a name")
            key.value = key.value.strip().lower()
            if key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: '{key.value}' is given twice")
            seen.add(key.value)
            # To YAML, {scratch, tear: crack} gives scratch null, which would make such parts good.
            if node.flow_style and value.value == "" and value.tag.endswith(":null"):
                raise yaml.YAMLError(
                    f"'{key.value:.100}' has no value. Write {{name: value, name: null}}, "
                    "with a space after each colon, and a point for decimals"
                )
        return super().construct_mapping(node, deep)


def load_params(path: Path | None, overrides: Iterable[str] = ()) -> Params:
    """Read and check the settings of a params.yaml and of `--set` overrides."""
    return resolve(read_values(path, overrides))


def read_values(path: Path | None, overrides: Iterable[str] = ()) -> JsonObject:
    """Read what the user has set, by `section.key`. `overrides` are `section.key=value`, where the value is YAML."""
    values = _read(path) if path else {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as section.key=value.")
        key = key.strip().lower()
        # A regular expression is seldom valid YAML, so it is taken as it is unless quoted.
        as_is = key == "data.group_by" and not re.fullmatch(r"""|null|~|'.*'|".*\"""", value)
        values[key] = value if as_is else _parse(value, f"--set {key}")
    return values


def resolve(values: Mapping[str, object]) -> Params:
    """Check a user's values, by `section.key`, and fill in the defaults."""
    if unknown := [key for key in values if key not in _KEYS]:
        raise InputError(" ".join(map(_unknown, unknown)))
    nested: dict[str, JsonObject] = {}
    for key, value in values.items():
        if value is not None:
            section, name = key.split(".")
            nested.setdefault(section, {})[name] = value
    try:
        return Params.model_validate(nested)
    except ValidationError as error:
        raise InputError(" ".join(map(_explain, error.errors()))) from error


def flatten(params: Params) -> JsonObject:
    """Return every setting as a JSON value, by `section.key`."""
    return {
        f"{name}.{key}": value
        for name, section in params.model_dump(mode="json").items()
        for key, value in section.items()
    }


def as_yaml(value: Any) -> str:
    """Write a value as YAML, on one line."""
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=math.inf).strip()[1:-1]


def template(name: str) -> str:
    """Write a params.yaml that sets the model's name, and shows every other setting with its default."""
    lines = ["# Defectflow's settings. The values in comments are the defaults; null means not set."]
    for key, default in flatten(Params()).items():
        section, setting = key.split(".")
        if f"{section}:" not in lines:
            lines += ["", f"{section}:"]
        assignment = f"{setting}: {as_yaml(name)}" if key == "model.name" else f"# {setting}: {as_yaml(default)}"
        lines.append(f"  {assignment:<30} # {_KEYS[key].description}")
    return "\n".join(lines) + "\n"


def _read(path: Path) -> JsonObject:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB.")
    document = _parse(path.read_bytes(), str(path)) or {}
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold sections such as 'train:', each with 'key: value' lines below it.")
    values: JsonObject = {}
    for section, content in document.items():
        if section in Params.model_fields and not isinstance(content, dict | None):
            raise InputError(
                f"{path}: '{section}:' must be followed by indented 'key: value' lines, with a space after each colon."
            )
        if content is None and section in Params.model_fields:
            continue
        own = (
            {f"{section}.{k}": v for k, v in content.items()} if isinstance(content, dict) else {str(section): content}
        )
        if twice := own.keys() & values.keys():
            raise InputError(f"{path}: {min(twice)} is given twice.")
        values |= own
    return values


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{origin} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin} is not valid YAML: line {line}: {error.problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from error


def _unknown(key: str) -> str:
    same_name = [known for known in _KEYS if known.split(".")[1] == key.split(".")[-1]]
    nearest = same_name or difflib.get_close_matches(key, _KEYS, 1, 0)
    return f"{key:.100} is not a setting. Did you mean {nearest[0]}?"


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"][:2]))
    if "." not in key:  # a fault of several settings together, whose message names them
        return error["msg"].removeprefix("Value error, ")
    shown = f" is {error['input']!r:.60}" if isinstance(error["input"], str) and "@" not in error["input"] else ""
    return f"{key}{shown}: {error['msg'].removeprefix('Value error, ').replace('valid tuple', 'list, such as [a, b]')}."
