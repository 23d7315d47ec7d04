"""The serve command."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.output import Overrides, say
from defectflow.cli.sources import Name, Origin, opened_source
from defectflow.errors import InputError


def serve(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL_DIR]", help="A pulled model. By default, the champion.")
    ] = None,
    name: Name = None,
    origin: Origin = None,
    host: Annotated[str, typer.Option(help="Any but loopback needs DEFECTFLOW_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    poll: Annotated[float, typer.Option(min=0.1, max=86400, help="Seconds between looks for a new model.")] = 10,
    overrides: Overrides = None,
) -> None:
    """Answer POST /predict with verdicts, and follow the champion or the folder, until Ctrl-C."""
    from defectflow.serving import app
    from defectflow.serving.watching import ModelWatcher

    if model and (name or origin):
        raise InputError("Give one of MODEL_DIR, --name and --from.")
    token = os.environ.get(app.TOKEN, "").strip() or None
    listener = app.listen(host, port, token)
    with listener, nullcontext(model) if model else opened_source(overrides, name, origin) as source:
        watcher = ModelWatcher(source)
        watcher.keep_looking(poll)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        say(f"Serving version {watcher.model.identity['version']} on {address}")
        say(f"Try: curl --data-binary @part.jpg {address}/predict")
        app.serve(app.create_app(watcher, token), listener)
