"""Bringing new and changed files from `data.source` into `data/`. Nothing there is ever deleted or lost."""

import filecmp
import json
import shutil
import time
from pathlib import Path

from defectflow.data.listing import MAX_FILES
from defectflow.errors import InputError
from defectflow.files import staged, write_atomically
from defectflow.project import Project
from defectflow.runtime.images import is_clutter
from defectflow.stores.objects import Prefix, for_each, is_plain


def ingest(project: Project, url: str) -> tuple[int, list[Path]]:
    """Returns how many files were fetched, and where the local edits that they replaced have been put."""
    source, record = Prefix(url), project.state / "source.json"
    # For each file: the object's stamp, and the file's status, when it was fetched.
    known: dict[str, list[str]] = json.loads(record.read_bytes()) if record.exists() else {}
    wanted = _files(source)
    changed = [n for n, stamp in wanted.items() if known.get(n, [""])[0] != stamp or not (project.data / n).exists()]
    aside, saved = project.state / "replaced" / time.strftime("%Y%m%d-%H%M%S"), []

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
    files = {}
    for name, stamp in source.listing():
        if not name or name.endswith("/"):  # a folder's marker
            continue
        if not is_plain(name):
            raise InputError(f"data.source holds {name!r:.200}, which is not a path inside a folder. Rename it.")
        if not any(map(is_clutter, name.split("/"))):
            files[name] = stamp
        if len(files) > MAX_FILES:
            raise InputError(f"data.source holds more than the limit of {MAX_FILES:,} files.")
    if not files:
        raise InputError(f"data.source {source.url} holds no files. Is the path spelt right?")
    return files


def _status(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"
