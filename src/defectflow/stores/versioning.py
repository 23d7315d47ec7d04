"""Dataset versions in DVC: making them, freezing them for a run, and bringing them back."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from dvc.repo import Repo

from defectflow.data.listing import list_files
from defectflow.errors import InputError, ServiceError
from defectflow.files import remove, staged, write_atomically
from defectflow.project import Project
from defectflow.runtime.images import SYSTEM_NAMES

_CONFIG = "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"
REMOTE = "defectflow"


def _any_case(name: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in name)


def _prepare(root: Path) -> None:
    files = {
        ".dvc/config": _CONFIG,
        ".dvc/.gitignore": "/cache\n/config.local\n/tmp\n",
        ".dvcignore": "".join(f"/data/**/{pattern}\n" for pattern in (".*", *map(_any_case, sorted(SYSTEM_NAMES)))),
    }
    for name, text in files.items():
        if not (root / name).exists():
            write_atomically(root / name, text)


def remote_url(project: Project) -> str | None:
    url = project.params.data.remote
    return url if not url or "://" in url else str(project.root / Path(url).expanduser())


def require_remote(project: Project) -> None:
    """DVC keeps trying an S3 server that is down for minutes, so it is asked first."""
    if (url := project.params.data.remote or "").startswith("s3://"):
        from defectflow.stores.objects import Prefix

        Prefix(url).require_reachable()


@contextmanager
def repository(project: Project) -> Iterator[Any]:
    _prepare(project.root)
    # DVC's store of hashes trusts size and mtime, and misses some edits. A fresh one makes it read every file.
    with project.lock("dvc", seconds=600), tempfile.TemporaryDirectory(dir=project.state, prefix="dvc-") as hashes:
        config: dict[str, Any] = {
            "core": {"no_scm": True, "site_cache_dir": hashes, "check_update": False, "analytics": False},
            "cache": {"type": "reflink,copy"},  # with links, an edit in place would change old versions
        }
        if url := remote_url(project):
            config["remote"] = {REMOTE: {"url": url, "verify": True}}
        with Repo(str(project.root), config=config) as dvc:
            yield dvc


def add_version(project: Project) -> str:
    """Put `data/` into DVC's cache and `data.dvc`. Returns the version's hash."""
    folders = {
        folder
        for name in {f.rpartition("/")[0] for f in list_files(project.data)}
        for folder in Path(name, "_").parents
    }
    if linked := sorted(folder for folder in folders if (project.data / folder).is_symlink()):
        raise InputError(
            f"{project.data / linked[0]} is a link to a folder, which DVC cannot version. Copy its files there."
        )
    with repository(project) as dvc:
        (stage,) = dvc.add(str(project.data), relink=False)
        return str(stage.outs[0].hash_info.value)


def freeze(project: Project, version: str) -> Path:
    """A folder with exactly this version's files, which later edits to `data/` cannot reach."""
    frozen = project.state / "frozen" / version.removesuffix(".dir")
    if not frozen.exists():
        remove(frozen.parent)
        _check_out(project, version, frozen, link=True)
    return frozen


def restore(project: Project, version: str, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Restore into a new folder.")
    _check_out(project, version, folder.resolve(), link=False)


def cached(project: Project, dvc: Any, version: str, md5: str, name: str) -> Path:
    """An object of `version` in DVC's cache, checked against its hash, and fetched from the remote if need be."""
    path = Path(dvc.cache.local.oid_to_path(md5))
    if not _holds(path, md5):
        path.unlink(missing_ok=True)
        _fetch(project, dvc, version)
        if not _holds(path, md5):
            raise ServiceError(
                f"{name} of dataset {version} is missing or damaged in DVC's cache, and no data.remote has "
                "it. If data/ still holds the file, 'defectflow run --force' stores it again."
            )
    return path


def _check_out(project: Project, version: str, folder: Path, link: bool) -> None:
    with repository(project) as dvc, staged(folder) as draft:
        for entry in json.loads(cached(project, dvc, version, version, "The file list").read_bytes()):
            if (name := Path(entry["relpath"])).is_absolute() or ".." in name.parts:
                raise ServiceError(f"Dataset {version} names a file outside its folder.")
            source, target = cached(project, dvc, version, entry["md5"], entry["relpath"]), draft / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if not (link and _linked(source, target)):
                shutil.copyfile(source, target)


def _holds(path: Path, md5: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5.removesuffix(
            ".dir"
        )


def _linked(source: Path, target: Path) -> bool:
    try:
        target.hardlink_to(source)
    except OSError:
        return False
    return True


def _fetch(project: Project, dvc: Any, version: str) -> None:
    if not project.params.data.remote:
        return
    require_remote(project)
    with tempfile.TemporaryDirectory(dir=project.state, prefix="dvc-") as scratch:
        pointer = Path(scratch, "data.dvc")
        pointer.write_text(yaml.safe_dump({"outs": [{"md5": version, "hash": "md5", "path": "data"}]}))
        try:
            dvc.fetch(str(pointer), remote=REMOTE)
        except Exception as error:
            raise ServiceError(f"Dataset {version} could not be fetched from data.remote: {error}") from error
