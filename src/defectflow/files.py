"""Writing files and folders so that a crash leaves the old one or the new one, never half of one."""

import ctypes
import errno
import glob
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PAUSES = (0.05, 0.2, 0.5, 1.0)
"""Seconds between tries of a rename. On Windows, a virus scanner that is reading a new file blocks one."""
_MOST_FLUSHED_SINGLY = 500


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` at which to build a file or folder. It takes its place if the block succeeds."""
    with _draft_of(path) as draft:
        yield draft
        _flush_all(draft)
        if not (draft.is_dir() and path.is_dir()):
            _rename(draft, path)
        elif not _exchanged(draft, path):
            _replace_folder(draft, path)
        _flush(path.parent)


def recover(folder: Path) -> None:
    """Put back a folder whose replacement was killed between its two renames."""
    if not folder.exists():
        pattern = f"{glob.escape(_hidden_name(folder))}.*.old"
        if left := list(folder.parent.glob(pattern)):
            _rename(max(left, key=lambda old: old.stat().st_mtime_ns), folder)


def write_atomically(path: Path, text: str) -> None:
    """Write a text file so that a reader finds the old content or the new, never a part."""
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_new(path: Path, content: bytes) -> bool:
    """Write a file whole unless there is one, and tell whether it was written. Of several writers, one succeeds."""
    with _draft_of(path) as draft:
        draft.write_bytes(content)
        _flush(draft)
        try:
            os.link(draft, path)  # unlike a rename, it never replaces
        except OSError:
            if path.exists():
                return False
            _rename(draft, path)  # a file system without hard links, on which two writers at one moment can both win
        _flush(path.parent)
    return True


def remove(path: Path) -> None:
    """Delete a file or folder, if it exists. Of a link, only the link goes."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    if sys.platform == "win32":  # it refuses to delete a file that is read-only
        for entry in path.rglob("*"):
            entry.chmod(stat.S_IWRITE)
    shutil.rmtree(path)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_hidden_name(path)}.{secrets.token_hex(4)}.draft")
    try:
        yield draft
    finally:
        with suppress(OSError):  # a leftover is no reason to fail, nor to hide the real error
            remove(draft)


def _hidden_name(path: Path) -> str:
    return f".{path.name[:50]}"


def _exchanged(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can, so that no reader finds the place empty."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here = -100  # AT_FDCWD
    exchange = 2  # RENAME_EXCHANGE
    return rename is not None and rename(here, os.fsencode(first), here, os.fsencode(second), exchange) == 0


def _replace_folder(draft: Path, path: Path) -> None:
    """Replace a folder by two renames. If the second fails, the old folder comes back."""
    old = draft.with_suffix(".old")
    try:
        _rename(path, old)
        _rename(draft, path)
    except BaseException:
        if not path.exists():
            try:
                _rename(old, path)
            except OSError:  # what blocks renaming seldom blocks reading
                shutil.copytree(old, path, symlinks=True)
        raise
    with suppress(OSError):
        old.rename(draft)  # to be deleted under that name: half of it must not look like a folder to recover


def _rename(source: Path, target: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def _flush_all(path: Path) -> None:
    """Without this, a power cut can leave the new name on files that are empty."""
    entries = [*path.rglob("*"), path] if path.is_dir() else [path]
    if len(entries) > _MOST_FLUSHED_SINGLY and sys.platform != "win32":
        os.sync()
        return
    for entry in entries:
        if not entry.is_symlink():
            _flush(entry)


def _flush(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    except PermissionError:  # Windows opens neither a folder nor a read-only file this way
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network drives cannot flush a folder
            raise
    finally:
        os.close(descriptor)
