"""The files around YOLO labels: class lists, `data.yaml` and Darknet's `.data`."""

import math
import posixpath
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from defectflow.data.formats.documents import as_text, read_lines
from defectflow.data.formats.entry import LabelError, fold, read_label
from defectflow.data.formats.paths import split_named
from defectflow.data.formats.regions import shade_of

_CLASS_LISTS = {"classes.txt", "class.txt", "labels.txt", "names.txt", "predefined_classes.txt", "_classes.txt"}
_CLASS_LISTS |= {"class_names.txt", "label_names.txt", "labelmap.txt"}
_LABEL_MAP = re.compile(r"(?P<name>[^:]+):(?P<colour>\d{1,3}([,;\t] ?\d{1,3}){2})(:.*)?")
_MAX_YAML_BYTES = 2**20


@dataclass(frozen=True)
class Config:
    """The class names and splits that one file gives."""

    source: str
    names: dict[int, str] = field(default_factory=dict)
    splits: list[tuple[str, str]] = field(default_factory=list)
    """Each split with a folder or list file that it names, as written."""
    keypoint_values: int = 0
    """How many values follow each box, by `kpt_shape`."""
    shades: dict[int, str] = field(default_factory=dict)
    """The class of each colour in masks, by CVAT's `labelmap.txt`."""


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
    coloured = [found for found in map(_LABEL_MAP.fullmatch, lines) if found]
    if coloured:
        shades = {int(shade_of(*map(int, re.findall(r"\d+", found["colour"])))): found["name"] for found in coloured}
        return Config(source, dict(enumerate(found["name"] for found in coloured)), shades=shades)
    return Config(source, dict(enumerate(lines)))


def _load_yaml(path: Path) -> Any:
    try:  # every value as text, so that a class named "no" or "01" stays what it is
        return yaml.load(as_text(read_label(path, _MAX_YAML_BYTES)), yaml.BaseLoader)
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
    shape = settings.get("kpt_shape") or ["0", "0"]
    if not (isinstance(shape, list) and len(shape) == 2 and all(str(size).isdecimal() for size in shape)):
        raise LabelError("'kpt_shape' must be two whole numbers")
    return Config(source, {int(index): name for index, name in pairs}, splits, math.prod(map(int, shape)))


def keypoint_values_for(folder: str, configs: list[Config]) -> int:
    """Find how many values follow each box in `folder`, by the closest config file that gives classes or keypoints."""
    relevant = [config for config in configs if config.names or config.keypoint_values]
    closest = max(relevant, key=lambda config: (_shared_depth(folder, config), config.keypoint_values), default=None)
    return closest.keypoint_values if closest else 0


def _shared_depth(folder: str, config: Config) -> int:
    return len(Path(posixpath.commonpath([folder, posixpath.dirname(config.source)])).parts)


def names_for(folder: str, configs: list[Config]) -> dict[int, str]:
    """Find the class names of the labels in `folder`: from the lists in and above it, or else the closest ones."""
    shared_depth = partial(_shared_depth, folder)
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
