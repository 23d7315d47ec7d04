"""What /openapi.json says of the requests and answers. Answers are not passed through these types, which takes time."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from defectflow.runtime.records import Rule, Verdict
from defectflow.serving.access import TOKEN
from defectflow.serving.uploads import MAX_BODY, MAX_NAME, MAX_UPLOAD_SECONDS

SUMMARY = "Verdicts on photos of parts. Pass a part only if its verdict is OK: no answer is no pass."
OpenApi = dict[str, Any]


class _Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Detection(_Answer):
    """One thing that the model found."""

    name: str = Field(alias="class")
    """Its class."""
    score: Annotated[float, Field(ge=0, le=1)]
    box: Annotated[list[float], Field(min_length=4, max_length=4)]
    """x0, y0, x1, y1, in pixels of the upright image."""
    counted: bool
    """Whether it makes the part NG."""
    rule: Rule | None = None
    """Why it did not count."""
    size_mm: float | None = None
    """Its longer side, if the model has a scale."""


class _FromModel(_Answer):
    model: str | None
    """The model's registered name, if it has one."""
    version: int | None
    """Its registered version, if it has one."""


class Prediction(_FromModel):
    """The verdict on one image."""

    file: str | None
    """The file's name, if the client gave one."""
    part_id: str | None = None
    """As the client gave it."""
    station: str | None = None
    """As the client gave it."""
    verdict: Verdict
    """Only OK passes a part. REVIEW asks for a person, and ERROR means that the image could not be judged."""
    detections: list[Detection]
    """Highest score first."""
    missing: list[str] = []
    """The required classes that were not seen, which make the part NG."""
    error: str | None = None
    """The cause, with the verdict ERROR."""


class Health(_FromModel):
    """The state of the server."""

    status: Literal["ok"]
    following: bool
    """False while the last look for a new model failed. The log says why."""
    recording: bool | None = None
    """With --record: false while parts or images cannot be recorded. The log says why."""


class Refusal(_Answer):
    """A request that got no verdict."""

    detail: str | list[dict[str, object]]
    """The cause in words, or a list of the parameters that are wrong."""


_NAMES = {
    "part_id": "The part's serial number or other id, for the record and the page.",
    "station": "The camera or station, for the record and the page.",
    "file": "The image's file name. A form's file brings its own.",
}
_NAME = {"type": "string", "maxLength": MAX_NAME}
_IMAGE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "properties": {"image": _IMAGE, "part_id": _NAME, "station": _NAME},
    "required": ["image"],
}

GUARDED: OpenApi = {"security": [{"token": []}, {}]}
TOKEN_SCHEME: OpenApi = {"type": "http", "scheme": "bearer", "description": f"Needed if the server has {TOKEN} set."}
UPLOAD: OpenApi = {
    "parameters": [
        {"name": name, "in": "query", "description": text, "schema": _NAME} for name, text in _NAMES.items()
    ],
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": _IMAGE}, "multipart/form-data": {"schema": _FORM}},
    },
}
NOT_ADMITTED: dict[int | str, OpenApi] = {
    401: {"model": Refusal, "description": "The token is missing or wrong."},
    403: {"model": Refusal, "description": "No token is set, and the request is not a local program's."},
}
PREDICTIONS: dict[int | str, OpenApi] = {
    200: {"model": Prediction, "description": "The verdict OK, NG or REVIEW."},
    400: {"model": Refusal, "description": "A form without exactly one file, or a name that is too long."},
    **NOT_ADMITTED,
    408: {"model": Refusal, "description": f"The body took over {MAX_UPLOAD_SECONDS} s."},
    413: {"model": Refusal, "description": f"The body is over {MAX_BODY // 2**20} MiB."},
    422: {"model": Prediction | Refusal, "description": "The verdict ERROR, with its cause; or a bad min_score."},
    429: {"model": Refusal, "description": "The server is busy. Retry-After says for how many seconds to wait."},
}
