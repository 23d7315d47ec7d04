"""Writing files and folders so that a crash leaves the old one or the new one, never half of one."""

import ctypes
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path beside `path` at which to build a file or folder. It takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.{kind}") for kind in ("draft", "old"))
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            if _exchanged(draft, path):
                return
            path.rename(old)
        draft.replace(path)
        remove(old)
    finally:
        remove(draft)


def _exchanged(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can, so that no reader finds the place empty."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    return rename is not None and rename(here, os.fsencode(first), here, os.fsencode(second), exchange) == 0


def write_atomically(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
