"""Writing files and folders so that a crash leaves the old one or the new one, never half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path beside `path` at which to build a file or folder. It takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{path.name}.{state}") for state in (f"{os.getpid()}.draft", "old"))
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            remove(old)
            path.rename(old)
        draft.replace(path)
        remove(old)
    finally:
        remove(draft)


def write_atomically(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
