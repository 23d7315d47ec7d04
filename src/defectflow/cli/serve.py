"""The serve command."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.output import Overrides, say
from defectflow.cli.recording import RecordDir, RecordLimit, RecordSample, opened_recorder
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
    shifts: Annotated[
        str, typer.Option(metavar="TIMES", help="When the page's counts start again, by this machine's clock.")
    ] = "06:00,14:00,22:00",
    record: RecordDir = None,
    record_limit: RecordLimit = None,
    record_sample: RecordSample = None,
    overrides: Overrides = None,
) -> None:
    """Answer POST /predict with verdicts and show them on a page, following the champion or the folder."""
    from defectflow.serving import server
    from defectflow.serving.access import TOKEN
    from defectflow.serving.app import create_app
    from defectflow.serving.line import Line
    from defectflow.serving.shifts import Shifts
    from defectflow.serving.watching import ModelWatcher

    if model and (name or origin):
        raise InputError("Give one of MODEL_DIR, --name and --from.")
    plant_shifts = Shifts.parse(shifts)
    token = os.environ.get(TOKEN, "").strip() or None
    listener = server.listen(host, port, token)
    with listener, nullcontext(model) if model else opened_source(overrides, name, origin) as source:
        watcher = ModelWatcher(source)
        watcher.keep_looking(poll)
        with opened_recorder(record, record_limit, record_sample) as recorder:
            app = create_app(Line(watcher, plant_shifts, recorder, port), token)
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            say(f"Serving version {watcher.model.identity['version']} on {address}")
            say(f"Try: curl --data-binary @part.jpg {address}/predict")
            say("The first address is the operator's page. Ctrl-C stops the server.")
            server.serve(app, listener)
