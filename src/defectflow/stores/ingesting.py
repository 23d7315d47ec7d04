"""Bringing new and changed files from `data.source` into `data/`. Nothing there is ever deleted or lost."""

import filecmp
import json
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from defectflow.data.listing import MAX_FILES
from defectflow.errors import InputError
from defectflow.files import staged, write_atomically
from defectflow.project import Project
from defectflow.runtime.images import is_clutter
from defectflow.stores.objects import for_each, stays_inside
from defectflow.stores.s3 import Prefix


def ingest(project: Project, url: str) -> tuple[int, list[Path]]:
    """Fetch new and changed files. Returns their number, and where the local edits that they replaced now are."""
    source = Prefix(url)
    record = project.state / "source.json"
    # For each file: the object's stamp, and the file's status, when it was fetched.
    known: dict[str, list[str]] = json.loads(record.read_bytes()) if record.exists() else {}
    wanted = _files(source)
    stale = {
        n: stamp for n, stamp in wanted.items() if known.get(n, [""])[0] != stamp or not (project.data / n).is_file()
    }
    changed = _make_way(project.data, stale)
    aside = project.state / "replaced" / time.strftime("%Y%m%d-%H%M%S")
    saved = []

    def fetch(name: str) -> None:
        path = project.data / name
        with staged(path) as draft:
            source.download(name, draft)
            edited = path.exists() and _status(path) not in known.get(name, ())
            if edited and not filecmp.cmp(path, draft, shallow=False):
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                saved.append(shutil.copyfile(path, aside / name))
        known[name] = [wanted[name], _status(path)]

    try:
        for_each(fetch, changed)
    finally:
        if changed:
            write_atomically(record, json.dumps(known))
    return len(changed), saved


def _files(source: Prefix) -> dict[str, str]:
    """The stamp of each object that is a file of the dataset, by its name."""
    objects = {}
    for name, stamp in source.listing():
        if not name or name.endswith("/"):  # a folder's marker
            continue
        if not stays_inside(name):
            raise InputError(f"data.source holds {name!r:.200}, which is not a path inside a folder. Rename it.")
        if not any(map(is_clutter, name.split("/"))) and not _is_marker(name, stamp):
            objects[name] = stamp
        if len(objects) > MAX_FILES:
            raise InputError(f"data.source holds more than the limit of {MAX_FILES:,} files.")
    for name in sorted(_folders(objects) & objects.keys()):
        if not _is_empty(objects.pop(name)):
            raise InputError(f"data.source holds {name!r:.200} both as a file and as a folder. Rename one.")
    if not objects:
        raise InputError(f"data.source {source.address} holds no files. Is the path spelt right?")
    return objects


def _is_marker(name: str, stamp: str) -> bool:
    """Whether an object stands for a folder, as some tools write one. An empty label file has a suffix."""
    return _is_empty(stamp) and (not PurePosixPath(name).suffix or name.endswith("_$folder$"))


def _is_empty(stamp: str) -> bool:
    return stamp.endswith(" 0")


def _folders(names: Iterable[str]) -> set[str]:
    deepest = {name.rpartition("/")[0] for name in names}
    return {str(folder) for name in deepest for folder in PurePosixPath(name, "_").parents} - {"."}


def _make_way(data: Path, files: Mapping[str, str]) -> list[str]:
    """Prepare `data` for these files and their folders. Returns the files without markers of folders that it has."""
    for folder in _folders(files):
        path = data / folder
        if path.is_file():
            if path.stat().st_size:
                raise InputError(f"{path} is a file, and a folder in data.source. Rename one.")
            path.unlink()  # the folder's marker, fetched before anything was in it
    blocked = {name for name in files if (data / name).is_dir()}
    for name in sorted(blocked):
        if not _is_empty(files[name]):
            raise InputError(f"{data / name} is a folder, and a file in data.source. Rename one.")
    return [name for name in files if name not in blocked]


def _status(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"
