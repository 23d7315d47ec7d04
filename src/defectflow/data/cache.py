"""What was decoded, parsed and compared before, kept in the user's cache folder under a digest of its input.

The cache only saves time. Where it cannot be read or written, the work is done again.
"""

import multiprocessing
import os
import pickle
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import loky
import platformdirs
import xxhash

from defectflow.runtime.batch import WORKERS
from defectflow.runtime.limits import MAX_IMAGE_BYTES

Result = TypeVar("Result")

_FILE = "results.sqlite"
_QUERY_KEYS = 900  # SQLite's least limit on a statement's parameters is 999
_CHUNK = 128
_WORTH_PROCESSES = 1000  # files. Threads start sooner, but contend for the interpreter
_SMALL = 2**15  # bytes that are read as soon as their digest is looked up
_SETTLED = 3 * 10**9  # ns. A clock's tick may be as long as 2 s, and a second edit within it leaves the same times


class Store:
    """Pickled values by key."""

    def __init__(self, link: sqlite3.Connection) -> None:
        self._link = link

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        """Return the values of those of `keys` that are stored."""
        found = {}
        for start in range(0, len(keys), _QUERY_KEYS):
            own = keys[start : start + _QUERY_KEYS]
            query = f"SELECT key, value FROM results WHERE key IN ({','.join('?' * len(own))})"
            with suppress(sqlite3.Error, pickle.UnpicklingError, EOFError):
                found.update({key: pickle.loads(value) for key, value in self._link.execute(query, own)})
        return found

    def put(self, values: Mapping[bytes, object]) -> None:
        """Store `values`, if there is room."""
        rows = ((key, pickle.dumps(value)) for key, value in values.items())
        with suppress(sqlite3.Error, OverflowError), self._link:
            self._link.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", rows)


@contextmanager
def open_store() -> Iterator[Store]:
    """Open the user's cache, or else an empty one that stands in for it."""
    folder = Path(os.environ.get("DEFECTFLOW_CACHE") or platformdirs.user_cache_dir("defectflow"))
    schema = "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB);"
    settings = "PRAGMA page_size = 32768; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        link = sqlite3.connect(folder / _FILE, timeout=30)
        link.executescript(f"{settings} PRAGMA cache_size = -32768; {schema}")
    except (OSError, sqlite3.Error):
        link = sqlite3.connect(":memory:")
        link.executescript(schema)
    with closing(link):
        yield Store(link)


@cache
def code_digest(*patterns: str) -> str:
    """Make a digest of the source files that match `patterns`, so that new code never meets old results."""
    package = Path(__file__).parents[1]
    files = sorted(file for pattern in patterns for file in package.glob(pattern))
    return xxhash.xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))


def remembered(
    kind: str,
    root: Path,
    files: Sequence[str],
    function: Callable[[Path, str], Result],
    by_name: bool = True,
    keep: Callable[[Result], bool] = lambda _: True,
) -> list[Result]:
    """Return `function(root, file)` for each of `files`, calling it only for content that it has not had.

    The function may run in another process. Its result must depend on nothing but the file's bytes and, if
    `by_name`, on `file`. `kind` names the function, and must change with it: see `code_digest`.
    `keep` tells the results to store from those that may have a passing cause.
    """
    with open_store() as store:
        contents = _contents(root, files, store)
        keys = [
            xxhash.xxh3_128_digest(f"{kind}\0{file * by_name}\0".encode() + content.digest) if content else b""
            for file, content in zip(files, contents, strict=True)
        ]
        known = store.get([key for key in keys if key])
        results = {row: known[key] for row, key in enumerate(keys) if key in known}
        missing = [row for row in range(len(files)) if row not in results]
        for chunk in _computed(root, [(row, files[row]) for row in missing], function):
            results.update(chunk)
            unchanged = [row for row in chunk if _is_unchanged(f"{root}/{files[row]}", contents[row])]
            store.put({keys[row]: chunk[row] for row in unchanged if keep(chunk[row])})
    return [results[row] for row in range(len(files))]


class _Status(NamedTuple):
    size: int
    modified: int
    changed: int
    """No program can set this time, so it shows an edit that keeps the size and `modified`."""
    inode: int


class _Content(NamedTuple):
    status: _Status
    digest: bytes


def _status(path: str) -> _Status | None:
    try:
        found = os.stat(path)  # noqa: PTH116 (three times as fast as through a Path)
    except OSError:
        return None
    return _Status(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def _is_unchanged(path: str, content: _Content | None) -> bool:
    return content is not None and _status(path) == content.status


def _contents(root: Path, files: Sequence[str], store: Store) -> list[_Content | None]:
    """Identify each file's content, or give None if it cannot be read. A large file is read only if it has changed."""
    folder = root.absolute()
    paths = [f"{folder}/{file}" for file in files]
    settled = time.time_ns() - _SETTLED
    statuses = list(map(_status, paths))
    keys = {
        path: xxhash.xxh3_128_digest(os.fsencode(path))
        for path, status in zip(paths, statuses, strict=True)
        if status and status.size > _SMALL and status.changed < settled and os.name == "posix"  # Windows has no ctime
    }
    known = store.get(list(keys.values()))
    contents = []
    new = {}
    for path, status in zip(paths, statuses, strict=True):
        content = known.get(keys.get(path, b""))
        if not content or content.status != status:
            content = _read(path, status)
            if content and path in keys:
                new[keys[path]] = content
        contents.append(content)
    store.put(new)
    return contents


def _read(path: str, status: _Status | None) -> _Content | None:
    if status is None or status.size > MAX_IMAGE_BYTES:
        return None
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (as above)
            return _Content(status, xxhash.xxh3_128_digest(file.read()))
    except OSError:
        return None


def _computed(
    root: Path, files: list[tuple[int, str]], function: Callable[[Path, str], Result]
) -> Iterator[dict[int, Result]]:
    """Apply `function` to numbered files on every core, and give its results a chunk at a time."""
    chunks = [files[start : start + _CHUNK] for start in range(0, len(files), _CHUNK)]
    many = len(files) >= _WORTH_PROCESSES and multiprocessing.parent_process() is None  # a worker has its one core
    with loky.ProcessPoolExecutor(WORKERS, timeout=30) if many else ThreadPoolExecutor(WORKERS) as pool:
        yield from pool.map(partial(_apply, function, root), chunks)


def _apply(function: Callable[[Path, str], Result], root: Path, files: list[tuple[int, str]]) -> dict[int, Result]:
    return {row: function(root, file) for row, file in files}
