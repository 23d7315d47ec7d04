"""Objects under an S3 prefix. The endpoint and credentials come from boto3's usual settings."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, NoCredentialsError
from botocore.exceptions import ConnectionError as UnreachableError

from defectflow.config.fields import S3_URL
from defectflow.errors import InputError, OutageError, ServiceError

TIMEOUTS = {"connect_timeout": 5, "read_timeout": 15}
_THREADS = 8
_CHECKSUMS = {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
"""By default boto3 sends chunks with checksums, which many S3 stores refuse, or store as part of the content."""
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"|?*\\]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)', re.I
)
Item = TypeVar("Item")


class Prefix:
    """The objects under one S3 prefix. Every failure becomes an error that names the address."""

    def __init__(self, url: str) -> None:
        parts = S3_URL.fullmatch(url)
        if not parts:
            raise InputError(f"{url:.200} is not an S3 prefix. Write it as s3://bucket/path.")
        self.url = url
        self._bucket = parts[1]
        self._prefix = f"{parts[2]}/" if parts[2] else ""
        retries = {"mode": "standard", "total_max_attempts": 2}
        with self._explaining():
            self._client = boto3.Session().client("s3", config=Config(**TIMEOUTS, **_CHECKSUMS, retries=retries))

    def require_reachable(self) -> None:
        with self._explaining():
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def listing(self, start: str = "") -> Iterator[tuple[str, str]]:
        """Yield each name below the prefix that has this `start`, with a stamp that changes with its content."""
        with self._explaining():
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + start
            ):
                for entry in page.get("Contents", ()):
                    yield entry["Key"].removeprefix(self._prefix), f"{entry['ETag']} {entry['Size']}"

    def read(self, name: str, limit: int) -> bytes | None:
        """Return at most `limit` bytes of an object, or None if there is no such object."""
        with self._explaining():
            try:
                return bytes(self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read(limit))
            except self._client.exceptions.NoSuchKey:
                return None

    def write(self, name: str, content: bytes) -> None:
        with self._explaining(name):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    def holds(self, name: str, content: bytes) -> bool:
        """Tell whether an object has exactly this content."""
        return self.read(name, len(content) + 1) == content

    def require_intact(self, name: str, content: bytes) -> None:
        """Read back what was just written. A wrong object is deleted, so that no reader or later writer meets it."""
        if not self.holds(name, content):
            with suppress(BotoCoreError, ClientError):
                self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)
            raise ServiceError(f"{name} in {self.url} does not read back as it was written.")

    def create(self, name: str, content: bytes) -> bool:
        """Write an object unless there is one. Returns whether it has this content now."""
        existing = self.read(name, len(content) + 1)
        if existing is not None:
            return existing == content
        with self._explaining(name):
            try:
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content, IfNoneMatch="*")
            except ClientError as error:
                if _status(error) in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT):
                    return self.holds(name, content)
                if _status(error) not in (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.BAD_REQUEST):
                    raise
                self.write(name, content)  # a store without conditional writes
        self.require_intact(name, content)
        return True

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining(name), path.open("wb") as file:
            body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"]
            file.writelines(body.iter_chunks(2**20))

    @contextmanager
    def _explaining(self, name: str = "") -> Iterator[None]:
        where = f"s3://{self._bucket}/{self._prefix}{name}"
        try:
            yield
        except NoCredentialsError as error:
            raise ServiceError(
                f"{where} needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from error
        except (UnreachableError, HTTPClientError) as error:
            raise OutageError(f"S3 cannot be reached for {where}: {error}") from error
        except ClientError as error:
            passing = _status(error) >= HTTPStatus.INTERNAL_SERVER_ERROR
            raise (OutageError if passing else ServiceError)(f"S3 failed for {where}: {error}") from error
        except (BotoCoreError, Boto3Error, ValueError) as error:
            raise ServiceError(f"S3 failed for {where}: {error}") from error


def _status(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", HTTPStatus.INTERNAL_SERVER_ERROR))


def for_each(transfer: Callable[[Item], Any], items: Iterable[Item]) -> None:
    """Transfer several items at a time. The first failure stops those that have not begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        for _ in pool.map(transfer, items):
            pass


def stays_inside(name: str) -> bool:
    """Whether an object's name is a path that stays inside the folder that it is written to, on Linux or macOS."""
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name)) and "\0" not in name


def is_plain(name: str) -> bool:
    """Tell whether a name stays inside its folder on Windows too, where it could be a drive, device or stream."""
    return stays_inside(name) and not any(map(_NOT_ON_WINDOWS.search, name.split("/")))
