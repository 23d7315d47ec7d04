"""The HTTP interface."""

from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse

from defectflow import __version__
from defectflow.recording.entries import Origin
from defectflow.serving import access, description
from defectflow.serving.line import Line
from defectflow.serving.metrics import CONTENT_TYPE
from defectflow.serving.page import add_page
from defectflow.serving.uploads import named

MinScore = Annotated[
    float | None, Query(ge=0, le=1, description="List detections from this score. The verdict stays the same.")
]


def create_app(line: Line, token: str | None) -> FastAPI:
    """Build the application that takes the line's parts."""
    app = FastAPI(
        title="Defectflow",
        version=__version__,
        description=description.SUMMARY,
        docs_url=None,  # those two pages load scripts from outside
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )

    def admit(request: Request) -> None:
        try:
            access.admit(request, token)
        except HTTPException as refusal:
            line.metrics.count_refusal(refusal.status_code)
            raise

    @app.exception_handler(RequestValidationError)
    async def refuse_min_score(request: Request, error: RequestValidationError) -> JSONResponse:
        admit(request)
        line.refuse(named(Origin(), request.query_params), 422, "min_score is not a number from 0 to 1.")
        return await request_validation_exception_handler(request, error)

    @app.post("/predict", responses=description.PREDICTIONS, openapi_extra=description.UPLOAD | description.GUARDED)
    async def predict(request: Request, min_score: MinScore = None) -> JSONResponse:
        """Judge the image in the body, which is an image file or a form with one file."""
        admit(request)
        part, result, identity = await line.judge(request, min_score)
        names = {"part_id": part.origin.part_id, "station": part.origin.station}
        answer = {"file": part.origin.file, **{key: name for key, name in names.items() if name}, **result, **identity}
        return JSONResponse(answer, 422 if part.verdict == "ERROR" else 200)

    @app.get("/health", response_model=description.Health)
    async def health() -> JSONResponse:
        """Name the model being served, and tell whether new models and the record are in order."""
        state = {"status": "ok", **line.watcher.model.identity, "following": line.watcher.fault is None}
        return JSONResponse(state | ({"recording": line.recorder.fault is None} if line.recorder else {}))

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        responses=description.NOT_ADMITTED,
        openapi_extra=description.GUARDED,
    )
    async def metrics(request: Request) -> PlainTextResponse:
        """Give the server's figures in Prometheus' text format."""
        admit(request)
        return PlainTextResponse(line.metrics.text(), media_type=CONTENT_TYPE)

    add_page(app, line, admit)
    described = app.openapi()
    described["components"]["securitySchemes"] = {"token": description.TOKEN_SCHEME}
    return app
