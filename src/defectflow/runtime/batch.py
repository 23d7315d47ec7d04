"""Judging many image files."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from .inspector import Inspection, Inspector
from .survey import survey

WORKERS = min(8, os.cpu_count() or 1)
Item = TypeVar("Item")
Result = TypeVar("Result")


def find_images(path: Path) -> list[Path]:
    """Return the images in and below a folder."""
    return survey(path).images


def inspect_each(inspect: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the result of `inspect` for each item, in order. Each core takes one, which is faster than sharing it."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        for item in items:
            pending.append(pool.submit(inspect, item))
            if len(pending) > 4 * WORKERS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def inspector_for(model: Path, count: int) -> Inspector:
    """Load a model folder, to judge so many images through `inspect_each`."""
    return Inspector.load(model, threads=1 if count >= WORKERS else None)


def inspect_files(model: Path, files: list[Path], min_score: float | None = None) -> Iterator[Inspection]:
    """Load a model folder now, and judge each of `files` in order as the result is read."""
    inspector = inspector_for(model, len(files))
    return inspect_each(lambda file: inspector.inspect(file, min_score=min_score), files)
