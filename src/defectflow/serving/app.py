"""The HTTP interface."""

import asyncio
import ipaddress
import secrets
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from defectflow.errors import InputError, ServiceError
from defectflow.runtime.batch import WORKERS
from defectflow.serving.following import Follower

MAX_BODY = 64 * 2**20
MAX_REQUESTS = 64
"""At once. Each may hold a whole body in memory."""
MAX_UPLOAD_SECONDS = 30
TOKEN = "DEFECTFLOW_TOKEN"
_MIN_TOKEN = 16


def create_app(follower: Follower, token: str | None) -> FastAPI:
    app = FastAPI(title="Defectflow", docs_url=None, redoc_url=None)  # those pages load scripts from outside
    pool, under_way = ThreadPoolExecutor(WORKERS), 0

    async def admit(request: Request) -> None:
        if token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), token.encode()):
                raise HTTPException(401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"})
        elif not _is_loopback(request.url.hostname or ""):  # a web page could point its own host name here
            raise HTTPException(403, f"Without {TOKEN}, only requests to localhost are answered.")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """`following` is false while new models cannot be looked for or loaded. The log says why."""
        return {"status": "ok", **follower.model.identity, "following": follower.fault is None}

    @app.post("/predict", dependencies=[Depends(admit)])
    async def predict(request: Request, min_score: Annotated[float | None, Query(ge=0, le=1)] = None) -> JSONResponse:
        """The body is an image file, or a form with one file."""
        nonlocal under_way
        if under_way >= MAX_REQUESTS:
            raise HTTPException(429, f"{MAX_REQUESTS} requests are under way already.", {"Retry-After": "1"})
        under_way += 1
        try:
            (name, image), model = await _upload(request), follower.model
            inspector = model.alone if under_way == 1 else model.beside_others
            inspection = await asyncio.wrap_future(pool.submit(inspector.inspect, image, min_score=min_score))
        finally:
            under_way -= 1
        record = {"file": name, **inspection.record(), **model.identity}
        return JSONResponse(record, 422 if inspection.verdict == "ERROR" else 200)

    return app


def listen(host: str, port: int, token: str | None) -> socket.socket:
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
    """Until Ctrl-C or SIGTERM, which let the requests under way finish."""
    uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, timeout_keep_alive=75)).run([listener])


async def _upload(request: Request) -> tuple[str | None, bytes]:
    """The file's name, if it came in a form, and its bytes."""
    too_large, received = HTTPException(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB."), 0
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > MAX_BODY:
            raise too_large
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
