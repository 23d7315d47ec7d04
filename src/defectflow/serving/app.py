"""The HTTP interface."""

import asyncio
import ipaddress
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from defectflow.errors import InputError, ServiceError
from defectflow.runtime.batch import WORKERS
from defectflow.serving.connections import IDLE_SECONDS, TimedConnection
from defectflow.serving.memory import inspect_within_memory
from defectflow.serving.watching import ModelWatcher

MAX_BODY = 64 * 2**20
MAX_REQUESTS = 64
"""At once."""
MAX_HELD = 512 * 2**20
"""The bytes of all their bodies together."""
MAX_UPLOAD_SECONDS = 30
TOKEN = "DEFECTFLOW_TOKEN"
_MIN_TOKEN = 16


class _Load:
    """The requests under way and the bytes that they hold. Only the event loop's thread uses it."""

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


def create_app(watcher: ModelWatcher, token: str | None) -> FastAPI:
    """Build the application that judges images with the watcher's model."""
    app = FastAPI(title="Defectflow", docs_url=None, redoc_url=None)  # those pages load scripts from outside
    pool = ThreadPoolExecutor(WORKERS)
    load = _Load()

    async def admit(request: Request) -> None:
        if token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), token.encode()):
                raise HTTPException(401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"})
        elif not _is_loopback(request.url.hostname or ""):  # a web page could point its own host name here
            raise HTTPException(403, f"Without {TOKEN}, only requests to localhost are answered.")

    @app.get("/health")
    async def health() -> JSONResponse:
        """Name the model being served. `following` is false while new ones cannot be loaded; the log says why."""
        return JSONResponse({"status": "ok", **watcher.model.identity, "following": watcher.fault is None})

    @app.post("/predict", dependencies=[Depends(admit)])
    async def predict(request: Request, min_score: Annotated[float | None, Query(ge=0, le=1)] = None) -> JSONResponse:
        """Judge the image in the body, which is an image file or a form with one file."""
        with load.request() as hold:
            name, image = await _upload(request, hold)
            model = watcher.model
            inspector = model.alone if load.requests == 1 else model.beside_others
            inspection = await asyncio.wrap_future(pool.submit(inspect_within_memory, inspector, image, min_score))
        record = {"file": name, **inspection.record(), **model.identity}
        return JSONResponse(record, 422 if inspection.verdict == "ERROR" else 200)

    return app


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open the server's socket. Beyond this machine, that takes a token."""
    if token and not (len(token) >= _MIN_TOKEN and token.isascii()):
        raise InputError(f"{TOKEN} must have at least {_MIN_TOKEN} characters, all of them ASCII.")
    if not token and not _is_loopback(host):
        raise InputError(f"To serve on {host}, beyond this machine, set {TOKEN} to a secret that clients must send.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ServiceError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    return listener


def serve(app: Callable[..., Any], listener: socket.socket) -> None:
    """Answer requests until Ctrl-C or SIGTERM, which let the requests under way finish."""
    config = uvicorn.Config(
        app, http=TimedConnection, ws="none", log_level="error", access_log=False, timeout_keep_alive=IDLE_SECONDS
    )
    uvicorn.Server(config).run([listener])


def _busy(cause: str) -> HTTPException:
    return HTTPException(429, cause, {"Retry-After": "1"})


def _check_body(length: int) -> None:
    if length > MAX_BODY:
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB.")


async def _upload(request: Request, hold: Callable[[int], None]) -> tuple[str | None, bytes]:
    """The file's name, if it came in a form, and its bytes."""
    _check_body(int(request.headers.get("content-length", 0)))

    async def receive() -> Message:
        message = await request.receive()
        hold(len(message.get("body", b"")))
        return message

    limited = Request(request.scope, receive)
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return None, await limited.body()
            async with limited.form(max_files=1, max_fields=10) as form:
                for value in form.values():
                    if isinstance(value, UploadFile):
                        return value.filename, await value.read()
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The body did not arrive whole within {MAX_UPLOAD_SECONDS} s.") from error
    raise HTTPException(400, "The form holds no file.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
