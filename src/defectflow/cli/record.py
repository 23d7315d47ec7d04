"""The record command."""

import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from defectflow.cli.output import AsJson, RecordFolder, print_json, say
from defectflow.errors import InputError

if TYPE_CHECKING:
    from defectflow.recording.reader import Part, Record, Search
    from defectflow.runtime.records import Verdict

_SHOWN = 20


def record(
    folder: RecordFolder,
    part: Annotated[
        str | None, typer.Argument(metavar="[PART]", help="A part's id or file name. * stands for any text.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2027-01-31 or '2027-01-31 06:00'.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="A day without a time is included.")] = None,
    verdict: Annotated[list[str] | None, typer.Option(help="OK, NG, REVIEW or ERROR. May be repeated.")] = None,
    station: Annotated[str | None, typer.Option(help="Only this station's parts.")] = None,
    last: Annotated[
        int | None, typer.Option(min=1, help=f"Only the newest so many. By default {_SHOWN} are shown.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the parts to a .xlsx or .csv file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Look parts up in a record, or export them for a spreadsheet. Exits with 2 if PART is not there."""
    from defectflow.recording import table
    from defectflow.recording.reader import Record, Search

    if export and as_json:
        raise InputError("Give --export or --json, not both.")
    search = Search(
        text=None if part is None else part.strip(),
        since=parse_time(since, "--since"),
        until=parse_time(until, "--until"),
        verdicts=[_verdict(each) for each in verdict or ()],
        station=station,
    )
    with Record(folder) as opened:
        most = last or (None if export or as_json else _SHOWN)
        count, pinned = opened.pin(search, most)
        _warn_of_losses(opened, search)
        if part is not None and not count:
            raise InputError(f"No part that matches is named {part!r}. To find a piece of a name, give '*{part}*'.")
        parts = opened.parts(pinned)
        if export:
            written = min(count, most or count)
            table.export(parts, written, export)
            say(f"Wrote {_parts(written)} to {export}")
        elif as_json:
            for each in parts:
                print_json(table.part_record(each))
        else:
            _show(list(parts), count, in_full=part is not None)


def _show(parts: list["Part"], count: int, in_full: bool) -> None:
    from defectflow.runtime.wording import findings

    for part in parts:
        heading = (f"{part.verdict:5} {_clock(part.time)}", part.station, part.part_id, part.file)
        say("  ".join(filter(None, (*heading, None if in_full else findings(part.result, most=1)))))
        if in_full:
            model = part.model
            say(f"      found  {findings(part.result, most=None) or 'nothing'}")
            say(f"      model  {f'{model.name} version {model.version}' if model.name else 'not registered'}")
            say(f"             SHA-256 {model.checksum}")
            say(f"      image  {part.image or 'not kept'}")
    say(_parts(count) + (f"; these are the newest {len(parts)}." if count > len(parts) else "."))


def _warn_of_losses(opened: "Record", search: "Search") -> None:
    from defectflow.recording.database import UNLISTED_FOLDER

    if any((opened.folder / UNLISTED_FOLDER).glob("*")):
        typer.echo(f"{opened.folder / UNLISTED_FOLDER} holds images whose rows may be lost.", err=True)
    for gap in opened.gaps():
        if (search.since is None or gap.end >= search.since) and (search.until is None or gap.start < search.until):
            span = f"from {_clock(gap.start)} to {_clock(gap.end)}"
            typer.echo(f"The record could not be written {span}, and lacks {_parts(gap.parts)}.", err=True)


def _parts(count: int) -> str:
    return f"{count:,} part{'' if count == 1 else 's'}"


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def parse_time(text: str | None, option: str) -> float | None:
    """Return an option's time in seconds since 1970."""
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        is_whole_day = option == "--until" and len(text.strip()) <= len("2027-01-31")
        return (moment + timedelta(days=is_whole_day)).timestamp()
    except (ValueError, OverflowError, OSError) as error:
        raise InputError(f"{option} takes a time such as 2027-01-31 or '2027-01-31 06:00', not {text!r}.") from error


def _verdict(text: str) -> "Verdict":
    from defectflow.runtime.records import Verdict

    verdicts: tuple[Verdict, ...] = get_args(Verdict)
    for verdict in verdicts:
        if verdict == text.strip().upper():
            return verdict
    raise InputError(f"--verdict takes one of {', '.join(verdicts)}, not {text!r}.")
