"""Objects under an S3 prefix. The endpoint and credentials come from boto3's usual settings."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, NoCredentialsError
from botocore.exceptions import ConnectionError as UnreachableError

from defectflow.config.fields import S3_URL
from defectflow.errors import InputError, OutageError, ServiceError

TIMEOUTS = {"connect_timeout": 5, "read_timeout": 15}
_THREADS = 8
_ONE_THREAD = TransferConfig(use_threads=False, num_download_attempts=2)
Item = TypeVar("Item")


class Prefix:
    def __init__(self, url: str) -> None:
        if not (parts := S3_URL.fullmatch(url)):
            raise InputError(f"{url:.200} is not an S3 prefix. Write it as s3://bucket/path.")
        self.url, self._bucket, self._prefix = url, parts[1], f"{parts[2]}/" if parts[2] else ""
        retries = {"mode": "standard", "total_max_attempts": 2}
        with self._explaining():
            self._client = boto3.Session().client("s3", config=Config(**TIMEOUTS, retries=retries))

    def require_reachable(self) -> None:
        with self._explaining():
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def listing(self) -> Iterator[tuple[str, str]]:
        """Each object's name below the prefix, and a stamp that changes when its content does."""
        with self._explaining():
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix
            ):
                for entry in page.get("Contents", ()):
                    yield entry["Key"].removeprefix(self._prefix), f"{entry['ETag']} {entry['Size']}"

    def read(self, name: str, limit: int) -> bytes | None:
        """At most `limit` bytes; None if there is no such object."""
        with self._explaining():
            try:
                return bytes(self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read(limit))
            except self._client.exceptions.NoSuchKey:
                return None

    def write(self, name: str, content: bytes) -> None:
        with self._explaining(name):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining(name), path.open("wb") as file:
            body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"]
            file.writelines(body.iter_chunks(2**20))

    def upload(self, path: Path, name: str) -> None:
        with self._explaining(name), path.open("rb") as file:
            self._client.upload_fileobj(file, self._bucket, self._prefix + name, Config=_ONE_THREAD)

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
            passing = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) >= 500
            raise (OutageError if passing else ServiceError)(f"S3 failed for {where}: {error}") from error
        except (BotoCoreError, Boto3Error, ValueError) as error:
            raise ServiceError(f"S3 failed for {where}: {error}") from error


def for_each(transfer: Callable[[Item], Any], items: Iterable[Item]) -> None:
    """Several at a time. The first failure stops those that have not begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        for _ in pool.map(transfer, items):
            pass


def is_plain(name: str) -> bool:
    """Whether an object's name is a path that stays inside the folder that it is written to."""
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name)) and "\0" not in name
