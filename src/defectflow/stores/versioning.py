"""Dataset versions in DVC: making them, freezing them for a run, and bringing them back."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import yaml
from dvc.exceptions import DvcException
from dvc.lock import LockError
from dvc.repo import Repo

from defectflow.data.listing import list_files
from defectflow.errors import InputError, ServiceError
from defectflow.files import remove, staged
from defectflow.project import Project
from defectflow.results import JsonObject
from defectflow.stores.dvc_setup import POINTER_PATTERNS, REMOTE, configure_dvc, remote_url


def require_remote(project: Project) -> None:
    """Fail at once if `data.remote` is an S3 server that is down. DVC would keep trying for minutes."""
    url = project.params.data.remote or ""
    if url.startswith("s3://"):
        from defectflow.stores.s3 import Prefix

        Prefix(url).require_reachable()


@contextmanager
def repository(project: Project) -> Iterator[Any]:
    """Open the project's DVC repository. It leaves git alone, whatever state that is in."""
    if {"{", "}"} & set(str(project.root)):  # DVC formats a message with the path, and fails
        raise InputError(f"DVC cannot work in {project.root}, whose path has curly brackets. Rename the folder.")
    # Many S3 stores refuse the chunked checksums that boto3 sends by default, or store them as content.
    os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    os.environ.setdefault("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required")
    # DVC's store of hashes trusts size and mtime, and misses some edits. A fresh one makes it read every file.
    parent = None if "$" in str(project.state) else project.state  # that store expands variables in its path
    with project.lock("dvc", seconds=600), tempfile.TemporaryDirectory(dir=parent, prefix="dvc-") as hashes:
        configure_dvc(project)
        config: JsonObject = {
            "core": {"no_scm": True, "site_cache_dir": hashes, "check_update": False, "analytics": False},
            "cache": {"type": "reflink,copy"},  # with links, an edit in place would change old versions
        }
        url = remote_url(project)
        if url:
            config["remote"] = {REMOTE: {"url": url, "verify": True}}
        with Repo(str(project.root), config=config) as dvc:
            yield dvc


def add_version(project: Project) -> str:
    """Put `data/` into DVC's cache and `data.dvc`. Returns the dataset version's hash."""
    files = list_files(project.data)
    _require_plain_folders(project.data, files)
    try:
        with repository(project) as dvc:
            _require_none_ignored(project, dvc, files)
            (stage,) = dvc.add(str(project.data), relink=False)
    except LockError as error:
        raise ServiceError(f"DVC is busy in {project.root}: {error}") from error
    except DvcException as error:
        raise InputError(f"DVC cannot version {project.data}: {error}") from error
    return str(stage.outs[0].hash_info.value)


def _require_plain_folders(data: Path, files: list[str]) -> None:
    """Refuse the folders that DVC would pass over without a word."""
    parents = {file.rpartition("/")[0] for file in files}
    for folder in sorted({data / folder for name in parents for folder in Path(name, "_").parents}):
        if folder.is_symlink():
            raise InputError(f"{folder} is a link to a folder, which DVC cannot version. Copy its files there.")
        if (folder / ".dvc").exists():
            raise InputError(
                f"{folder / '.dvc'} makes its folder a DVC repository of its own, whose files DVC would leave out "
                f"of the version. Move that .dvc out of {data}."
            )


def _require_none_ignored(project: Project, dvc: Any, files: list[str]) -> None:
    seen = set(dvc.dvcignore.find(dvc.fs, str(project.data)))
    hidden = [file for file in files if str(project.data / file) not in seen and not _is_pointer(file)]
    if hidden:
        raise InputError(
            f"{project.root / '.dvcignore'} hides {len(hidden)} files of the data from DVC, such as {hidden[0]}. "
            f"Remove the line that does, or move the files out of {project.data}."
        )


def _is_pointer(file: str) -> bool:
    return any(map(PurePath(file).match, POINTER_PATTERNS))


def freeze(project: Project, dataset_hash: str) -> Path:
    """Return a folder with exactly a dataset version's files, which later edits to `data/` cannot reach."""
    frozen = project.state / "frozen" / dataset_hash.removesuffix(".dir")
    if not frozen.exists():
        remove(frozen.parent)
        _check_out(project, dataset_hash, frozen, link=True)
    return frozen


def restore(project: Project, dataset_hash: str, folder: Path) -> None:
    """Write a dataset version's files into a new or empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Restore into a new folder.")
    _check_out(project, dataset_hash, folder.resolve(), link=False)


def cached(project: Project, dvc: Any, dataset_hash: str, md5: str, name: str) -> Path:
    """Return a file in DVC's cache, checked against its hash, and fetched from the remote if need be."""
    path = Path(dvc.cache.local.oid_to_path(md5))
    if not _holds(path, md5):
        path.unlink(missing_ok=True)
        _fetch(project, dvc, dataset_hash)
        if not _holds(path, md5):
            raise ServiceError(
                f"{name} of dataset {dataset_hash} is missing or damaged in DVC's cache, and no data.remote has "
                "it. If data/ still holds the file, 'defectflow run --force' stores it again."
            )
    return path


def _check_out(project: Project, dataset_hash: str, folder: Path, link: bool) -> None:
    with repository(project) as dvc, staged(folder) as draft:
        for entry in json.loads(cached(project, dvc, dataset_hash, dataset_hash, "The file list").read_bytes()):
            name = Path(entry["relpath"])
            if name.is_absolute() or ".." in name.parts:
                raise ServiceError(f"Dataset {dataset_hash} names a file outside its folder.")
            source = cached(project, dvc, dataset_hash, entry["md5"], entry["relpath"])
            target = draft / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if not (link and _linked(source, target)):
                shutil.copyfile(source, target)


def _holds(path: Path, md5: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return found == md5.removesuffix(".dir")


def _linked(source: Path, target: Path) -> bool:
    try:
        target.hardlink_to(source)
    except OSError:
        return False
    return True


def _fetch(project: Project, dvc: Any, dataset_hash: str) -> None:
    if not project.params.data.remote:
        return
    require_remote(project)
    with tempfile.TemporaryDirectory(dir=project.state, prefix="dvc-") as scratch:
        pointer = Path(scratch, "data.dvc")
        pointer.write_text(yaml.safe_dump({"outs": [{"md5": dataset_hash, "hash": "md5", "path": "data"}]}))
        try:
            dvc.fetch(str(pointer), remote=REMOTE)
        except Exception as error:
            raise ServiceError(f"Dataset {dataset_hash} could not be fetched from data.remote: {error}") from error
