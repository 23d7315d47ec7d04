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
from defectflow.stores.objects import for_each
from defectflow.stores.versioning import cached, repository, require_remote


def verify(project: Project, dataset_hash: str) -> dict[str, str]:
    """Return each file of a dataset version that is not whole in the remote, as "missing" or "damaged"."""
    with _stores(project, dataset_hash) as (_, remote, names):
        return {names[md5]: fault for md5, fault in _faults(remote, list(names)).items()}


def push(project: Project, dataset_hash: str) -> dict[str, str]:
    """Send all that `verify` would name, and verify that. Returns what had been lost there since an earlier push."""
    with _stores(project, dataset_hash) as (dvc, remote, names):
        faults = _faults(remote, list(names))
        if not faults:
            return {}
        paths = {md5: str(cached(project, dvc, dataset_hash, md5, names[md5])) for md5 in faults}
        # The file list goes last, since DVC takes it to mean that all is there.
        for batch in (faults.keys() - {dataset_hash}, faults.keys() & {dataset_hash}):
            for_each(lambda md5: remote.fs.put_file(paths[md5], remote.oid_to_path(md5)), batch)
        left = _faults(remote, list(faults))
        if left:
            raise ServiceError(f"{names[min(left)]} is still {left[min(left)]} in data.remote after it was sent.")
    is_new = faults.get(dataset_hash) == "missing"
    return {names[md5]: fault for md5, fault in faults.items() if fault == "damaged" or not is_new}


def unsent(project: Project, dataset_hashes: Collection[str]) -> list[str]:
    """Return those dataset versions that DVC's cache has and that `data.remote` has never been sent."""
    with _remote(project, "the earlier datasets") as (dvc, remote):
        here = [
            dataset_hash
            for dataset_hash in sorted(dataset_hashes)
            if Path(dvc.cache.local.oid_to_path(dataset_hash)).exists()
        ]
        return [dataset_hash for dataset_hash in here if not remote.fs.exists(remote.oid_to_path(dataset_hash))]


@contextmanager
def _stores(project: Project, dataset_hash: str) -> Iterator[tuple[Any, Any, dict[str, str]]]:
    """DVC's repository and remote, and a file name for each of the version's hashes."""
    with _remote(project, f"dataset {dataset_hash}") as (dvc, remote):
        listed = json.loads(cached(project, dvc, dataset_hash, dataset_hash, "The file list").read_bytes())
        yield dvc, remote, {entry["md5"]: entry["relpath"] for entry in listed} | {dataset_hash: "The file list"}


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
    listing = None
    faults = {}
    if remote.fs.protocol == "s3":
        remote.fs.fs.invalidate_cache()
        listing = remote.fs.fs.find(remote.path, detail=True)

    def check(md5: str) -> None:
        path = remote.oid_to_path(md5)
        wanted = md5.removesuffix(".dir")
        if not (remote.fs.exists(path) if listing is None else path in listing):
            faults[md5] = "missing"
        elif listing is None or listing[path].get("ETag", "").strip('"') != wanted:
            with remote.fs.open(path, "rb") as file:
                if hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest() != wanted:
                    faults[md5] = "damaged"

    for_each(check, hashes)
    return faults
