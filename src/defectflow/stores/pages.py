"""MLflow's server as `defectflow ui` runs it: a plugin app whose pages start in the view for model training.

MLflow keeps that choice in the browser alone, and its links from page to page forget one that an address made.
"""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

Message = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]
Receive = Callable[[], Awaitable[Message]]

_CHOICE = b"""<script>localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'</script>"""


def create_app() -> Callable[[Message, Receive, Send], Awaitable[None]]:
    """Return MLflow's ASGI app, with a line added to its start page that chooses the view unless a person has."""
    from mlflow.server.fastapi_app import app as mlflow_app

    async def app(scope: Message, receive: Receive, send: Send) -> None:
        async def send_with_choice(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [header for header in message["headers"] if header[0] != b"content-length"]
            else:
                message["body"] = message.get("body", b"").replace(b"<head>", b"<head>" + _CHOICE)
            await send(message)

        is_start_page = scope["type"] == "http" and scope["path"] == "/"
        await mlflow_app(scope, receive, send_with_choice if is_start_page else send)

    return app
