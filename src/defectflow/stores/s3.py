"""Objects under an S3 prefix. The endpoint and credentials come from boto3's usual settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, NoCredentialsError
from botocore.exceptions import ConnectionError as UnreachableError
from botocore.session import Session

from defectflow.config.fields import S3_URL
from defectflow.errors import InputError, OutageError, ServiceError
from defectflow.stores.objects import ObjectStore

TIMEOUTS = {"connect_timeout": 5, "read_timeout": 15}
_CHECKSUMS = {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
"""By default botocore sends chunks with checksums, which many S3 stores refuse, or store as part of the content."""


class Prefix(ObjectStore):
    """The objects under one S3 prefix."""

    def __init__(self, url: str) -> None:
        parts = S3_URL.fullmatch(url)
        if not parts:
            raise InputError(f"{url:.200} is not an S3 prefix. Write it as s3://bucket/path.")
        self.address = url
        self._bucket = parts[1]
        self._prefix = f"{parts[2]}/" if parts[2] else ""
        retries = {"mode": "standard", "total_max_attempts": 2}
        with self._explaining():
            self._client = Session().create_client("s3", config=Config(**TIMEOUTS, **_CHECKSUMS, retries=retries))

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

    def names_in(self, folder: str) -> list[str]:
        below = (name.removeprefix(f"{folder}/") for name, _ in self.listing(f"{folder}/"))
        return [name for name in below if "/" not in name]

    def read(self, name: str, limit: int) -> bytes | None:
        with self._explaining():
            try:
                return bytes(self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read(limit))
            except self._client.exceptions.NoSuchKey:
                return None

    def write(self, name: str, content: bytes) -> None:
        with self._explaining(name):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    def _write_new(self, name: str, content: bytes) -> bool:
        with self._explaining(name):
            try:
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content, IfNoneMatch="*")
            except ClientError as error:
                if _status(error) in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT):
                    return False
                if _status(error) not in (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.BAD_REQUEST):
                    raise
                self.write(name, content)  # a store without conditional writes
        return True

    def _delete(self, name: str) -> None:
        with self._explaining(name):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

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
        except (BotoCoreError, ValueError) as error:
            raise ServiceError(f"S3 failed for {where}: {error}") from error


def _status(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", HTTPStatus.INTERNAL_SERVER_ERROR))
