"""Time limits on a connection while no request of it is being answered. Uvicorn has one for silence alone."""

import asyncio
import sys

from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_SECONDS = 10
"""From a request's first byte to the end of its headers. Also to send what is left of a refused body."""
FIRST_BYTE_SECONDS = 30
"""For a new connection to send anything. Also for a client to take an answer that is waiting for it."""
IDLE_SECONDS = 75
"""Between an answer and the next request."""
MAX_CONNECTIONS = 192 if sys.platform == "win32" else 512
"""On Windows the event loop can wait on 512 sockets, which include those that were just accepted or dropped."""
BACKLOG = 64 if sys.platform == "win32" else 2048
"""The connections that may wait to be accepted, which is also how many are accepted at a time."""


class TimedConnection(H11Protocol):
    """An HTTP connection that is dropped when its client stalls, however slowly the client goes on sending."""

    _timer: asyncio.TimerHandle | None = None
    _request_has_begun = False
    _client_is_not_reading = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(FIRST_BYTE_SECONDS)
        if len(self.connections) > MAX_CONNECTIONS:
            self._drop_the_nearest_to_its_limit()

    def connection_lost(self, exc: Exception | None) -> None:
        self._allow(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._client_is_not_reading:
            return
        if self._is_answering():
            self._allow(None)
        elif not self._request_has_begun:
            self._allow(HEADER_SECONDS)
        self._request_has_begun = True

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_next_request()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._client_is_not_reading = True
        self._allow(FIRST_BYTE_SECONDS)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._client_is_not_reading = False
        self._await_next_request()

    def _await_next_request(self) -> None:
        self._request_has_begun = False
        if not self._client_is_not_reading:
            self._allow(None if self._is_answering() else IDLE_SECONDS)

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _allow(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.loop.call_later(seconds, self.transport.abort)

    def _drop_the_nearest_to_its_limit(self) -> None:
        """Stalled connections make room, so that they cannot keep a working client out."""
        deadlines = {
            other: other._timer.when()
            for other in self.connections
            if isinstance(other, TimedConnection) and other._timer and other is not self
        }
        dropped = min(deadlines, key=deadlines.__getitem__, default=self)
        dropped._allow(None)
        dropped.transport.abort()
