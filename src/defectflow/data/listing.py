"""The files of a dataset folder."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from defectflow.errors import InputError
from defectflow.runtime.images import IMAGE_SUFFIXES, is_clutter, is_image

MAX_DEPTH = 32
MAX_FILES = 2_000_000


def require_folder(path: Path) -> None:
    """Refuse a path that is no folder."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder." if path.exists() else f"{path} does not exist.")


def list_files(root: Path) -> list[str]:
    """List a dataset's files, sorted and relative to `root`, with forward slashes.

    Hidden and system files are left out. A folder without images is refused.
    """
    require_folder(root)
    files = []
    for file in _walk(root, "", {root.resolve()}):
        files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds more than the limit of {MAX_FILES:,} files.")
    if not any(map(is_image, files)):
        raise InputError(f"{root} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return sorted(files)


def _walk(folder: Path, prefix: str, linked: set[Path]) -> Iterator[str]:
    if prefix.count("/") > MAX_DEPTH:
        raise InputError(f"{folder} is nested deeper than the limit of {MAX_DEPTH} folders.")
    try:
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error
    for entry in entries:
        if entry.name.encode(errors="replace").decode() != entry.name:
            raise InputError(f"The name of {os.fsencode(entry.path)!r} is not UTF-8. Rename it.")
        if entry.is_file():
            yield prefix + entry.name
        elif entry.is_dir():
            path = Path(entry.path)
            if entry.is_symlink():
                if path.resolve() in linked:
                    raise InputError(f"{path} links to a folder that the dataset already holds.")
                linked.add(path.resolve())
            yield from _walk(path, f"{prefix}{entry.name}/", linked)
        elif entry.is_symlink():
            raise InputError(f"{entry.path} is a link to something that does not exist.")


def status_digest(root: Path, files: list[str]) -> str:
    """Make a digest that changes whenever a file does, without reading any. ctime shows an edit that keeps mtime."""
    digest = hashlib.sha256()
    for file in files:
        status = os.stat(f"{root}/{file}")  # noqa: PTH116 (three times as fast as through a Path)
        digest.update(f"{file}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n".encode())
    return digest.hexdigest()
