"""The operator's page: its files, which hold no data, and the requests that its script makes."""

import json
import time
from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path
from typing import get_args

from fastapi import FastAPI, HTTPException, Request, Response

from defectflow.runtime.records import Verdict
from defectflow.serving.line import Line
from defectflow.serving.parts import Part
from defectflow.serving.shifts import Tally

STATION = "page"
"""That of the photos which are dropped on the page."""
_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows' own table is not to be trusted
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src blob: data:; "
        "base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}
Json = dict[str, object]


def add_page(app: FastAPI, line: Line, admit: Callable[[Request], None]) -> None:
    """Serve the page at the application's root. `admit` guards all that tells anything about the line."""
    files = {path.name: (path.read_bytes(), _TYPES[path.suffix]) for path in _STATIC.iterdir() if path.suffix in _TYPES}

    @app.get("/page/state", include_in_schema=False)
    async def state(request: Request) -> Response:
        admit(request)
        return _answer(_state(line))

    @app.get("/page/pictures/{key}", include_in_schema=False)
    async def picture(request: Request, key: str) -> Response:
        admit(request)
        jpeg = await line.board.picture(key)
        return Response(jpeg, 200, _HEADERS, "image/jpeg") if jpeg else Response(None, 204, _HEADERS)

    @app.post("/page/photo", include_in_schema=False)
    async def photo(request: Request) -> Response:
        admit(request)
        part = (await line.judge(request, station=STATION)).part
        line.board.keep(part)
        return _answer(_shown(part))

    @app.get("/page/{name}", include_in_schema=False)
    async def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        content, media_type = files[name]
        return Response(content, 200, _HEADERS, media_type)

    @app.get("/", include_in_schema=False)
    async def root() -> Response:
        return await file("index.html")


def _answer(content: Json) -> Response:
    return Response(json.dumps(content), 200, _HEADERS, "application/json")


def _state(line: Line) -> Json:
    now = time.time()
    model = line.watcher.model
    last = line.board.last
    if last:
        line.board.keep(last)
    return {
        "time": _clock(now),
        "model": {**model.identity, "checksum": model.alone.card.sha256},
        "warnings": _warnings(line),
        "last": last and _shown(last),
        "idle_seconds": last and now - last.origin.time,
        "rejects": [_shown(part) for part in line.board.rejects],
        "shift": _counted(line.counter.at(now)),
        "earlier_shift": line.counter.earlier and _counted(line.counter.earlier),
    }


def _warnings(line: Line) -> list[str]:
    warnings = [line.recorder.fault, line.recorder.losses] if line.recorder else []
    if line.watcher.fault:
        warnings.append(f"No new model can be loaded, so this one stays. {line.watcher.fault}")
    return list(filter(None, warnings))


def _shown(part: Part) -> Json:
    """The detections that stopped the part come first."""
    return {
        **part.result,
        "detections": sorted(part.result["detections"], key=lambda each: each.get("rule") not in (None, "review")),
        "key": part.key,
        "time": _clock(part.origin.time),
        "file": part.origin.file,
        "part_id": part.origin.part_id,
        "station": part.origin.station,
        "version": part.card.lineage.get("version"),
        "frame": part.frame,
    }


def _counted(tally: Tally) -> Json:
    total = tally.total
    return {"since": _clock(tally.since, "%H:%M"), "counts": {verdict: total[verdict] for verdict in get_args(Verdict)}}


def _clock(moment: float, style: str = "%H:%M:%S") -> str:
    """A time by the server's clock, as the shifts are, with its date unless that is today."""
    local = datetime.fromtimestamp(moment)
    return local.strftime(style if local.date() == date.today() else f"%Y-%m-%d {style}")
