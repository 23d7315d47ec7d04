"""The text files that are named after images, read together, since the others decide what one row means."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from defectflow.data.cache import remembered
from defectflow.data.formats import rows, yolo_config
from defectflow.data.formats.catalogue import cache_kind
from defectflow.data.formats.documents import read_lines
from defectflow.data.formats.entry import Box, Entry, LabelError


class _Text(NamedTuple):
    """What can be told of one file by itself."""

    plain: Sequence[Box] = ()
    """Its boxes, with their classes as written, if each is a class and four fractions. That has only one reading."""
    lines: Sequence[rows.Row] = ()
    """Its rows, otherwise."""
    fault: str | None = None


def read_texts(root: Path, sources: list[str], configs: list[yolo_config.Config]) -> tuple[list[Entry], dict[str, str]]:
    """Read files of rows. Also returns why the classes of a folder cannot be named, whose files then give no entry."""
    folders: dict[str, dict[str, _Text]] = defaultdict(dict)
    plain: Counter[str] = Counter()
    for source, text in zip(
        sources, remembered(cache_kind("texts"), root, sources, _parse, by_name=False), strict=True
    ):
        folder = posixpath.dirname(source)
        folders[folder][source] = text
        plain[folder] += len(text.plain)
    lines = {folder: [row for text in texts.values() for row in text.lines] for folder, texts in folders.items()}
    entries: list[Entry] = []
    unnamed = {}
    for folder, layout in rows.find_layouts(lines, plain).items():
        try:
            names = yolo_config.names_for(folder, configs)
        except LabelError as error:
            unnamed[folder] = str(error)
            continue
        entries += _entries(folders[folder], layout, names, yolo_config.keypoint_values_for(folder, configs))
    return entries, unnamed


def _parse(root: Path, source: str) -> _Text:
    try:
        lines = rows.split_rows(read_lines(root / source))
    except LabelError as error:
        return _Text(fault=str(error))
    with suppress(LabelError):
        if all(map(rows.is_plain, lines)):
            return _Text(rows.read(source, lines, "yolo", {}).boxes)
    return _Text(lines=lines)


def _entries(texts: dict[str, _Text], layout: rows.Layout, names: dict[int, str], keypoints: int) -> Iterator[Entry]:
    known: dict[str, str] = {}

    def named(box: Box) -> Box:
        if box.name not in known:
            known[box.name] = rows.class_of(box.name, names, box.where)
        return Box(known[box.name], box.corners, box.where)

    for source, text in texts.items():
        try:
            if text.fault:
                raise LabelError(text.fault)
            if text.plain:
                yield Entry(source, "yolo", list(map(named, text.plain)), relative=True)
            else:
                yield rows.read(source, text.lines, layout, names, keypoints)
        except LabelError as error:
            yield Entry(source, "txt", fault=str(error))
