"""Checking that `data.remote` holds a dataset version whole, and sending what it lacks.

DVC's own push trusts a remote that has a version's file list, and so never notices a lost or damaged object.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from defectflow.errors import InputError, OutageError, ServiceError
from defectflow.project import Project
from defectflow.stores.dvc_setup import REMOTE
from defectflow.stores.s3 import for_each
from defectflow.stores.versioning import cached, repository, require_remote


def verify(project: Project, version: str) -> dict[str, str]:
    """For each file that is not whole in the remote, whether it is "missing" or "damaged"."""
    with _stores(project, version) as (_, remote, names):
        return {names[md5]: fault for md5, fault in _faults(remote, list(names)).items()}


def push(project: Project, version: str) -> dict[str, str]:
    """Send all that `verify` would name, and verify that. Returns what had been lost there since an earlier push."""
    with _stores(project, version) as (dvc, remote, names):
        if not (faults := _faults(remote, list(names))):
            return {}
        paths = {md5: str(cached(project, dvc, version, md5, names[md5])) for md5 in faults}
        # The file list goes last, since DVC takes it to mean that all is there.
        for batch in (faults.keys() - {version}, faults.keys() & {version}):
            for_each(lambda md5: remote.fs.put_file(paths[md5], remote.oid_to_path(md5)), batch)
        if left := _faults(remote, list(faults)):
            raise ServiceError(f"{names[min(left)]} is still {left[min(left)]} in data.remote after it was sent.")
    is_new = faults.get(version) == "missing"
    return {names[md5]: fault for md5, fault in faults.items() if fault == "damaged" or not is_new}


def unsent(project: Project, versions: Collection[str]) -> list[str]:
    """Return those of `versions` that DVC's cache has and that `data.remote` has never been sent."""
    with _remote(project, "the earlier datasets") as (dvc, remote):
        here = [version for version in sorted(versions) if Path(dvc.cache.local.oid_to_path(version)).exists()]
        return [version for version in here if not remote.fs.exists(remote.oid_to_path(version))]


@contextmanager
def _stores(project: Project, version: str) -> Iterator[tuple[Any, Any, dict[str, str]]]:
    """DVC's repository and remote, and a file name for each of the version's hashes."""
    with _remote(project, f"dataset {version}") as (dvc, remote):
        listed = json.loads(cached(project, dvc, version, version, "The file list").read_bytes())
        yield dvc, remote, {entry["md5"]: entry["relpath"] for entry in listed} | {version: "The file list"}


@contextmanager
def _remote(project: Project, subject: str) -> Iterator[tuple[Any, Any]]:
    """Yield DVC's repository and remote. A failure of the remote names `subject`."""
    if not project.params.data.remote:
        raise InputError("data.remote is not set, so there is no copy of the data to check.")
    require_remote(project)
    with repository(project) as dvc:
        try:
            yield dvc, dvc.cloud.get_remote_odb(REMOTE)
        except ServiceError:
            raise
        except Exception as error:
            raise OutageError(f"data.remote failed for {subject}: {error}") from error


def _faults(remote: Any, hashes: list[str]) -> dict[str, str]:
    """S3 lists the MD5 of most objects. Any other is read."""
    listing, faults = None, {}
    if remote.fs.protocol == "s3":
        remote.fs.fs.invalidate_cache()
        listing = remote.fs.fs.find(remote.path, detail=True)

    def check(md5: str) -> None:
        path, wanted = remote.oid_to_path(md5), md5.removesuffix(".dir")
        if not (remote.fs.exists(path) if listing is None else path in listing):
            faults[md5] = "missing"
        elif listing is None or listing[path].get("ETag", "").strip('"') != wanted:
            with remote.fs.open(path, "rb") as file:
                if hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest() != wanted:
                    faults[md5] = "damaged"

    for_each(check, hashes)
    return faults
