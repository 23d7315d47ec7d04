"""The options by which predict, serve and watch keep a record."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from defectflow.errors import InputError, ServiceError
from defectflow.recording.settings import LIMIT, SAMPLE, RecordSettings

if TYPE_CHECKING:
    from defectflow.recording.entries import Entry
    from defectflow.recording.recorder import Recorder

RecordDir = Annotated[
    Path | None, typer.Option("--record", metavar="DIR", help="Keep a row for each part here, and some images.")
]
RecordLimit = Annotated[
    str | None,
    typer.Option(
        "--record-limit",
        metavar="SIZE",
        help=f"The record's disk limit, such as 500MB, which it remembers.  [at first: {LIMIT // 10**9}GB]",
    ),
]
RecordSample = Annotated[
    float | None,
    typer.Option("--record-sample", metavar="SHARE", help=f"The share of OK images that is kept.  [default: {SAMPLE}]"),
]
Station = Annotated[str | None, typer.Option(metavar="NAME", help="The station that the record names for each part.")]
_LEAST_LIMIT = 10**6


def require_record(folder: Path | None, **options: object) -> None:
    """Refuse any of these options that is given without --record."""
    for name, value in options.items():
        if folder is None and value is not None:
            raise InputError(f"--{name.replace('_', '-')} needs --record DIR.")


@contextmanager
def opened_recorder(
    folder: Path | None,
    limit: str | None,
    sample: float | None,
    on_stored: Callable[[Sequence["Entry"]], None] | None = None,
) -> Iterator["Recorder | None"]:
    """Open the recorder that the options ask for, if any. If it lost anything, the block ends in a ServiceError."""
    if folder is None:
        require_record(folder, record_limit=limit, record_sample=sample)
        yield None
        return
    from defectflow.recording.recorder import Recorder

    if sample is not None and not 0 <= sample <= 1:
        raise InputError(f"--record-sample is a share from 0 to 1, such as {SAMPLE}, and not {sample:g}.")
    settings = RecordSettings(folder, None if limit is None else _bytes(limit), SAMPLE if sample is None else sample)
    recorder = Recorder(settings, on_stored)
    try:
        yield recorder
    finally:
        recorder.close()
        if recorder.losses:
            typer.echo(recorder.losses, err=True)
    if recorder.losses:
        raise ServiceError(recorder.fault or "Every part has its verdict, but the record is not whole.")


def _bytes(size: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([kmgt])(i?)b?", size.strip().lower())
    if match is None:
        raise InputError(f"--record-limit takes a number with a unit, such as 500MB or 2.5GB, and not {size!r}.")
    number, unit, is_binary = match.groups()
    limit = int(float(number) * (1024 if is_binary else 1000) ** ("kmgt".index(unit) + 1))
    if limit < _LEAST_LIMIT:
        raise InputError(f"--record-limit must be at least {_LEAST_LIMIT // 10**6}MB.")
    return limit
