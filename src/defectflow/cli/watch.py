"""The watch command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.output import Overrides, say
from defectflow.cli.predict import MinScore
from defectflow.cli.recording import RecordDir, RecordLimit, RecordSample, Station, opened_recorder, require_record
from defectflow.cli.sources import Name, Origin, opened_source
from defectflow.errors import InputError, ServiceError


def watch(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL_DIR INBOX", help="A pulled model, and the folder that the camera writes to."),
    ],
    verdicts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the verdict files go.  [default: INBOX/verdicts]")
    ] = None,
    patience: Annotated[
        float, typer.Option(min=0.1, max=86400, help="Seconds without a change, after which a partial file is ERROR.")
    ] = 10,
    min_score: MinScore = None,
    record: RecordDir = None,
    record_limit: RecordLimit = None,
    record_sample: RecordSample = None,
    station: Station = None,
    name: Name = None,
    origin: Origin = None,
    poll: Annotated[float, typer.Option(min=0.1, max=86400, help="Seconds between looks for a new model.")] = 10,
    overrides: Overrides = None,
) -> None:
    """Write a verdict file for each image that arrives in a folder, and follow new models, until Ctrl-C."""
    import sqlite3

    from defectflow.hotfolder.inbox import Inbox
    from defectflow.hotfolder.judging import Judge
    from defectflow.hotfolder.loop import HotFolder
    from defectflow.hotfolder.outbox import Outbox
    from defectflow.serving.watching import ModelWatcher

    if len(folders) != (1 if name or origin else 2):
        raise InputError("Give MODEL_DIR and INBOX. With --from or --name, give INBOX alone.")
    require_record(record, station=station)
    *model, folder = folders
    verdicts = verdicts or folder / "verdicts"
    if verdicts.is_file():
        raise InputError(f"The verdicts cannot go to {verdicts}, which is a file.")
    inbox = Inbox(folder, [verdicts, *model, *([record] if record else [])])
    with ExitStack() as stack:
        watcher = ModelWatcher(model[0] if model else stack.enter_context(opened_source(overrides, name, origin)))
        watcher.keep_looking(poll)
        try:
            outbox = stack.enter_context(Outbox(inbox, verdicts))
        except (OSError, sqlite3.Error) as error:
            raise ServiceError(f"Cannot write to {verdicts}: {error}. --verdicts names another folder.") from error
        recorder = stack.enter_context(opened_recorder(record, record_limit, record_sample, outbox.was_recorded))
        outbox.recorder = recorder
        hot_folder = HotFolder(inbox, outbox, Judge(watcher, folder, bool(record), station, min_score), patience)
        say(f"Watching {folder} with version {watcher.model.identity['version']}. Verdicts go to {verdicts}")
        hot_folder.run()
