"""The files around YOLO labels: class lists, `data.yaml` and Darknet's `.data`."""

import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from defectflow.data.formats.entry import LabelError, fold, read_label, read_lines
from defectflow.data.formats.paths import split_named

_CLASS_LISTS = {"classes.txt", "class.txt", "labels.txt", "names.txt", "predefined_classes.txt", "_classes.txt"}
_MAX_YAML_BYTES = 2**20


@dataclass(frozen=True)
class Config:
    """The class names and splits that one file gives."""

    source: str
    names: dict[int, str] = field(default_factory=dict)
    splits: list[tuple[str, str]] = field(default_factory=list)
    """Each split with a folder or list file that it names, as written."""


def is_config(file: str) -> bool:
    """Tell by its name whether a file is a class list or a config file."""
    name = posixpath.basename(file).lower()
    return name in _CLASS_LISTS or name.endswith((".names", ".labels", ".yaml", ".yml", ".data"))


def read(root: Path, source: str) -> Config:
    """Read a class list or a config file, or raise LabelError."""
    if source.lower().endswith((".yaml", ".yml")):
        return _from_settings(source, _load_yaml(root / source))
    lines = [line for line in read_lines(root / source) if line and not line.startswith("#")]
    if source.lower().endswith(".data"):
        pairs = [line.split("=", 1) for line in lines if "=" in line]
        return _from_settings(source, {key: value.strip() for key, value in pairs if split_named(key)})
    return Config(source, dict(enumerate(lines)))


def _load_yaml(path: Path) -> Any:
    try:  # every value as text, so that a class named "no" or "01" stays what it is
        return yaml.load(read_label(path, _MAX_YAML_BYTES), yaml.BaseLoader)
    except RecursionError as error:
        raise LabelError("the YAML is nested too deeply") from error
    except yaml.YAMLError as error:
        raise LabelError(f"the YAML is malformed: {' '.join(str(error).split())}") from error


def _from_settings(source: str, settings: Any) -> Config:
    settings = {fold(key): value for key, value in settings.items()} if isinstance(settings, dict) else {}
    names = settings.get("names") or []
    if isinstance(names, str):
        names = [] if names.endswith((".txt", ".names")) else names.split(",")
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not all(str(index).isdecimal() and isinstance(name, str) and name.strip() for index, name in pairs):
        raise LabelError("'names' must list the class names, or map numbers to them")
    splits = []
    for key, paths in settings.items():
        split = split_named(key)
        for path in paths if isinstance(paths, list) else [paths]:
            if split and isinstance(path, str) and path not in ("", "null", "~"):
                splits.append((split, path))
    return Config(source, {int(index): name for index, name in pairs}, splits)


def names_for(folder: str, configs: list[Config]) -> dict[int, str]:
    """Find the class names of the labels in `folder`: from the lists in and above it, or else the closest ones."""

    def shared_depth(config: Config) -> int:
        return len(Path(posixpath.commonpath([folder, posixpath.dirname(config.source)])).parts)

    lists = [config for config in configs if config.names]
    deepest = max(map(shared_depth, lists), default=0)
    above = [config for config in lists if shared_depth(config) == config.source.count("/")]
    origins: dict[int, Config] = {}
    for config in above or [config for config in lists if shared_depth(config) == deepest]:
        for index, name in config.names.items():
            other = origins.setdefault(index, config)
            if fold(other.names[index]) != fold(name):
                raise LabelError(
                    f"class {index} is '{other.names[index]}' in {other.source} but '{name}' in {config.source}"
                )
    return {index: config.names[index] for index, config in origins.items()}
