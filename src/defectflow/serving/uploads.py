"""Reading a request's image and what its client says of the part, within limits of size and time."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from defectflow.recording.entries import Origin

MAX_BODY = 64 * 2**20
MAX_REQUESTS = 64
"""At once."""
MAX_HELD = 512 * 2**20
"""The bytes of all their bodies together."""
MAX_UPLOAD_SECONDS = 30
MAX_NAME = 1000
"""The characters of a file's name, a part's id or a station."""


class Load:
    """The requests under way and the bytes that they hold. Only the event loop's thread changes it."""

    def __init__(self) -> None:
        self.requests = 0
        self._bytes = 0

    @contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Count a request, and give the function that counts each piece of its body against the limits."""
        if self.requests >= MAX_REQUESTS:
            raise _busy(f"{MAX_REQUESTS} requests are under way already.")
        own = 0

        def hold(length: int) -> None:
            nonlocal own
            own += length
            self._bytes += length
            _check_body(own)
            if self._bytes > MAX_HELD:
                raise _busy(f"The requests under way hold {MAX_HELD // 2**20} MiB already.")

        self.requests += 1
        try:
            yield hold
        finally:
            self.requests -= 1
            self._bytes -= own


def named(origin: Origin, values: Mapping[str, object]) -> Origin:
    """Return `origin` with the names that a query or a form gives. A blank one is not given."""
    given = {_plain_key(key): value for key, value in values.items()}

    def name(key: str) -> str | None:
        value = given.get(_plain_key(key))
        return _within_limit(key, value.strip()) if isinstance(value, str) else None

    return Origin(name("file") or origin.file, name("part_id") or origin.part_id, name("station") or origin.station)


async def read_upload(request: Request, origin: Origin, hold: Callable[[int], None]) -> tuple[Origin, bytes]:
    """Return the origin with what a form adds to it, and the image, which is the body or the form's one file."""
    _check_body(int(request.headers.get("content-length", 0)))

    async def receive() -> Message:
        message = await request.receive()
        hold(len(message.get("body", b"")))
        return message

    limited = Request(request.scope, receive)
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return origin, await limited.body()
            async with limited.form(max_files=1, max_fields=10) as form:
                for _, value in form.multi_items():
                    if isinstance(value, UploadFile):
                        file = origin.file or _within_limit("file", value.filename or "")
                        return named(replace(origin, file=file), form), await value.read()
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The body did not arrive whole within {MAX_UPLOAD_SECONDS} s.") from error
    raise HTTPException(400, "The form holds no file.")


def _plain_key(key: str) -> str:
    """So that partId and Part-ID are part_id."""
    return key.lower().replace("_", "").replace("-", "")


def _busy(cause: str) -> HTTPException:
    return HTTPException(429, cause, {"Retry-After": "1"})


def _check_body(length: int) -> None:
    if length > MAX_BODY:
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB.")


def _within_limit(name: str, value: str) -> str:
    if len(value) > MAX_NAME:
        raise HTTPException(400, f"The value of {name} is over the limit of {MAX_NAME:,} characters.")
    return value
