"""Opening the socket, and answering on it."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import uvicorn

from defectflow.errors import ServiceError
from defectflow.serving.access import check_token
from defectflow.serving.connections import BACKLOG, IDLE_SECONDS, TimedConnection


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open the server's socket. Beyond this machine, that takes a token."""
    check_token(token, host)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ServiceError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    return listener


def serve(app: Callable[..., Any], listener: socket.socket) -> None:
    """Answer requests until Ctrl-C or SIGTERM, which let the requests under way finish."""
    config = uvicorn.Config(
        app,
        http=TimedConnection,
        ws="none",
        log_level="error",
        access_log=False,
        timeout_keep_alive=IDLE_SECONDS,
        backlog=BACKLOG,
    )
    # Windows' default loop stops listening for good when a client resets a connection that is not yet accepted.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(uvicorn.Server(config).serve([listener]))
