"""The embedded Prefect server of one command.

Prefect's own temporary server blocks its caller while it starts, and outlives a caller that is killed. This one
starts while the caller imports torch, and ends when the caller's end of a pipe closes.
"""

import gc
import os
import re
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote


def environment(home: Path) -> dict[str, str]:
    """Return the environment of a server whose state is in `home`. What the user has set comes first."""
    defaults = {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",  # or task records are lost at exit
        "PREFECT_CLIENT_MAX_RETRIES": "3",  # so that a server that fails is reported within a minute
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    # Prefect would put the path into its database's URL unquoted.
    if not any(re.fullmatch(r"PREFECT_\w*DATABASE_(CONNECTION_URL|DRIVER)|PREFECT_HOME", name) for name in os.environ):
        defaults["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{quote(str(home))}/prefect.db"
    return defaults | dict(os.environ)


@contextmanager
def embedded_server(home: Path, scheduling: bool = False) -> Iterator[None]:
    """Run a Prefect server during the block, unless `PREFECT_API_URL` names one.

    Enter it before Prefect is imported. Only with `scheduling` does it run the services that start flows on time.
    """
    os.environ.update(environment(home))
    if os.environ.get("PREFECT_API_URL"):
        yield
        return
    # The socket listens from the start, so early requests simply wait for the server.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        password = f"defectflow:{secrets.token_hex(16)}"
        os.environ.update(
            PREFECT_API_URL=f"http://127.0.0.1:{listener.getsockname()[1]}/api",
            PREFECT_API_AUTH_STRING=password,
            PREFECT_SERVER_API_AUTH_STRING=password,
            PREFECT_API_REQUEST_TIMEOUT="300",
            PREFECT_SERVER_UI_ENABLED="false",
            PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false",
            no_proxy=f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}",
        )
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *["scheduling"] * scheduling]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True)
    try:
        yield
    finally:
        _flush_client()
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=15)
        server.kill()


def _flush_client() -> None:
    """Task records and logs are sent in the background, and must arrive while the server lives."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)


def _serve(descriptor: int, scheduling: bool) -> None:
    gc.set_threshold(200_000)
    home = Path(os.environ["PREFECT_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    unfinished = home / "creating-database"
    if unfinished.exists():  # a kill while the tables are first made leaves a file that cannot be migrated
        for file in home.glob("prefect.db*"):
            file.unlink()
    if not (home / "prefect.db").exists():
        unfinished.touch()

    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                unfinished.unlink(missing_ok=True)

    server = Server(
        uvicorn.Config(create_app(ephemeral=not scheduling, final=True), log_level="error", timeout_graceful_shutdown=3)
    )

    def follow_parent() -> None:
        os.read(0, 1)
        server.should_exit = True

    threading.Thread(target=follow_parent, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])
    gc.freeze()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), "scheduling" in sys.argv)
